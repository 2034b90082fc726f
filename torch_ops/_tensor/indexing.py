"""Functions that take indices from a tensor. Out of range they raise, whatever the boundary."""

from typing import Any

from .._formula import language as to
from .._formula.sizes import as_size, at_most, checked, common
from .._formula.tensors import Index, Tensor, as_traced, element, lazy, sample
from .._formula.values import as_value
from .axes import (
    X,
    axis_of,
    broadcast_shapes,
    check,
    expanded,
    kind,
    note_shift,
    replaced,
    split_index,
)
from .dtypes import like
from .scatters import scattered
from .subscripts import Subscript, family

row = family.row


def _with_an_axis(x: X) -> X:
    x = as_traced(x)
    return x if x.shape else lazy([1], lambda _: x)


def _indices(index: X) -> X:
    if kind(index) != "long":
        raise TypeError("expected a tensor of integers: declare it as int64[...], or use .long()")
    return index


def _check_fits(index: X, x: X, axis: int | None) -> None:
    check(len(index.shape) == len(x.shape), f"{index!r} needs as many axes as {x!r}")
    for own, (size, most) in enumerate(zip(index.shape, x.shape)):
        if own != axis:
            at_most(size, most)


@row()
def gather(x: X, dim: int, index: X, *, sparse_grad: bool = False) -> X:
    axis = axis_of(dim, len(x.shape))
    source, places = _with_an_axis(x), _with_an_axis(_indices(index))
    _check_fits(places, source, axis)
    note_shift(source)

    def at(i: Index) -> X:
        i = i or [0]
        return element(source, replaced(i, axis, checked(element(places, i), source.shape[axis])))

    return lazy(index.shape, at, x, index)


@row()
def take_along_dim(x: X, indices: X, dim: Any = None) -> X:
    if dim is None:
        return gather(x.flatten(), 0, indices.flatten())
    axis = axis_of(dim, len(x.shape))
    check(len(indices.shape) == len(x.shape), f"{indices!r} needs as many axes as {x!r}")
    others = broadcast_shapes(replaced(x.shape, axis, 1), replaced(indices.shape, axis, 1))
    x, indices = (expanded(y, replaced(others, axis, y.shape[axis])) for y in (x, indices))
    return gather(x, axis, to.where(indices < 0, indices + x.shape[axis], indices))


@row()
def take(x: X, index: X) -> X:
    size = x.shape.numel() if x.shape else 1

    def at(i: Index) -> X:
        place = element(_indices(index), i)
        return element(
            x, split_index(checked(to.where(place < 0, place + size, place), size), x.shape)
        )

    return lazy(index.shape, at, x, index)


def _line(index: X) -> X:
    check(len(index.shape) <= 1, f"expected indices with at most one axis, got {index!r}")
    return _with_an_axis(_indices(index))


@row()
def index_select(x: X, dim: int, index: X) -> X:
    axis, source, index = axis_of(dim, len(x.shape)), _with_an_axis(x), _line(index)
    note_shift(source)
    place = lambda i: replaced(i, axis, checked(element(index, [i[axis]]), source.shape[axis]))
    shape = replaced(source.shape, axis, index.shape[0])
    result = lazy(shape, lambda i: element(source, place(i)), x, index)
    return result if x.shape else result.reshape(())


@row("F.embedding")
def embedding(
    index: X,
    weight: X,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> X:
    if max_norm is not None or scale_grad_by_freq:
        raise TypeError("formulas have no embedding with max_norm or scale_grad_by_freq")
    check(len(weight.shape) == 2, f"the weight of an embedding has two axes, got {weight!r}")
    count = weight.shape[0]

    def at(i: Index) -> X:
        place = checked(element(_indices(index), i[:-1]), count)
        value = element(weight, [place, i[-1]])
        if padding_idx is None:
            return value
        return to.where(place == checked(padding_idx, count), to.detach(value), value)

    return lazy([*index.shape, weight.shape[1]], at, weight, index)


@family.row("F.one_hot")
def one_hot(index: X, num_classes: Any = -1) -> X:
    if isinstance(num_classes, int) and num_classes < 0:
        raise TypeError("with no num_classes the size of one_hot depends on data: give it")
    count = as_size(num_classes)
    at = lambda i: as_value(checked(element(_indices(index), i[:-1]), count) == i[-1]).long()
    return lazy([*index.shape, count], at, index)


@row()
def scatter_reduce(
    x: X, dim: int, index: X, src: X, reduce: str, *, include_self: bool = True
) -> X:
    axis = axis_of(dim, len(x.shape))
    target, index = _with_an_axis(x), _with_an_axis(_indices(index))
    _check_fits(index, target, axis)
    if isinstance(src, Tensor):
        _check_fits(index, src, None)
    values = like(lazy(index.shape, lambda i: element(src, i), src), sample(x))
    place = lambda i: replaced(i, axis, element(index, i))
    result = scattered(target, values, place, reduce, include_self)
    return result if x.shape else result.reshape(())


@row()
def scatter(x: X, dim: int, index: X, src: X = None, *, value: X = None, reduce: Any = None) -> X:
    reduce = {None: "replace", "add": "sum"}.get(reduce, reduce)
    return scatter_reduce(x, dim, index, value if src is None else src, reduce)


row("scatter_add")(lambda x, dim, index, src: scatter_reduce(x, dim, index, src, "sum"))


@row()
def index_reduce(
    x: X, dim: int, index: X, source: X, reduce: str, *, include_self: bool = True
) -> X:
    axis, index = axis_of(dim, len(x.shape)), _line(index)
    target, source = _with_an_axis(x), _with_an_axis(source)
    check(len(source.shape) == len(target.shape), f"{source!r} needs as many axes as {x!r}")
    for wanted, size in zip(replaced(target.shape, axis, index.shape[0]), source.shape):
        common(wanted, size)
    place = lambda i: replaced(i, axis, element(index, [i[axis]]))
    result = scattered(target, like(source, sample(x)), place, reduce, include_self)
    return result if x.shape else result.reshape(())


@row()
def index_add(x: X, dim: int, index: X, source: X, *, alpha: X = 1) -> X:
    return index_reduce(x, dim, index, source * like(alpha, sample(x)), "sum")


row("index_copy")(lambda x, dim, index, source: index_reduce(x, dim, index, source, "replace"))


@row()
def index_fill(x: X, dim: int, index: X, value: X) -> X:
    axis, index = axis_of(dim, len(x.shape)), _line(index)
    shape = _with_an_axis(x).shape
    index = to.where(index < 0, index + shape[axis], index)
    source = expanded(value, replaced(shape, axis, index.shape[0]))
    return index_reduce(x, dim, index, source, "replace")


@row()
def index_put(x: X, indices: Any, values: X, accumulate: bool = False) -> X:
    if not accumulate:
        x[(*indices,)] = values
        return x
    subscript = Subscript(x, (*indices,), [None] * len(x.shape))
    return scattered(x, expanded(values, subscript.shape), subscript.source, "sum")


@row("torch.bucketize")
def bucketize(x: X, boundaries: X, *, out_int32: bool = False, right: bool = False) -> X:
    check(len(boundaries.shape) == 1, f"the boundaries have one axis, got {boundaries!r}")
    x = as_traced(x).unsqueeze(-1)
    return (~(x < boundaries if right else x <= boundaries)).sum(-1)


@row("torch.searchsorted")
def searchsorted(
    sorted_sequence: X,
    x: X,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: X = None,
) -> X:
    if sorter is not None:
        raise TypeError("formulas have no searchsorted with a sorter: gather by it first")
    check(
        sorted_sequence.shape and side in (None, "left", "right"),
        "searchsorted needs an axis, and a side",
    )
    x, edges = as_traced(x).unsqueeze(-1), sorted_sequence
    edges = edges.unsqueeze(-2) if len(edges.shape) > 1 else edges
    return (~(x < edges if right or side == "right" else x <= edges)).sum(-1)


@row("torch.isin")
def isin(elements: X, test_elements: X, *, assume_unique: bool = False, invert: bool = False) -> X:
    found = (as_traced(elements).unsqueeze(-1) == as_traced(test_elements).reshape(-1)).any(-1)
    return ~found if invert else found
