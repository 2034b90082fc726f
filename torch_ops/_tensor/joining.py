"""Copies that join, pad, repeat or reorder."""

from collections.abc import Sequence
from typing import Any

from .._formula import language as to
from .._formula.arguments import chosen
from .._formula.sizes import (
    Int,
    as_integer,
    as_size,
    at_least,
    at_most,
    common,
    is_fixed,
    quotient,
    require,
)
from .._formula.tensors import Index, Tensor, element, lazy, sample
from .._formula.values import known, operate
from .axes import (
    X,
    axes_of,
    axis_of,
    check,
    inserted,
    is_within,
    kind,
    note_shift,
    rearranged,
    replaced,
    spread,
)
from .dtypes import like
from .shapes import family

row = family.row


def _promoted(tensors: Sequence[X]) -> list[X]:
    model = sample(tensors[0])
    for x in tensors[1:]:
        model = model * sample(x)
    return [like(x, model) for x in tensors]


def _common_shape(tensors: Sequence[X], free_axis: int | None = None) -> list[Int]:
    shape = list(tensors[0].shape)
    for x in tensors[1:]:
        check(len(x.shape) == len(shape), f"{tensors[0]!r} and {x!r} differ in their axes")
        shape = [
            a if k == free_axis else common(a, b) for k, (a, b) in enumerate(zip(shape, x.shape))
        ]
    return shape


@row("torch.cat torch.concat torch.concatenate")
def cat(tensors: Sequence[X], dim: int = 0) -> X:
    check(tensors and all(x.shape for x in tensors), "cat needs tensors with axes: use stack")
    is_placeholder = lambda x: len(x.shape) == 1 and is_fixed(x.shape[0], 0)
    tensors = [x for x in _promoted(tensors) if not is_placeholder(x)] or tensors[:1]
    axis = axis_of(dim, len(tensors[0].shape))
    starts = [known(sum(x.shape[axis] for x in tensors[:k])) for k in range(len(tensors) + 1)]

    def at(index: Index, first: int = 0, last: int = len(tensors)) -> X:
        if last - first == 1:
            return element(tensors[first], replaced(index, axis, index[axis] - starts[first]))
        middle = (first + last) // 2
        is_before = known(index[axis] < starts[middle])
        if isinstance(is_before, bool):
            return at(index, first, middle) if is_before else at(index, middle, last)
        return to.where(is_before, at(index, first, middle), at(index, middle, last))

    shape = replaced(_common_shape(tensors, axis), axis, starts[-1])
    return lazy(shape, at, *tensors, computes=False)


@row("torch.stack")
def stack(tensors: Sequence[X], dim: int = 0) -> X:
    check(tensors, "stack needs at least one tensor")
    tensors, shape = _promoted(tensors), _common_shape(tensors)
    axis = axis_of(dim, len(shape) + 1)

    def at(index: Index) -> X:
        position, others = index[axis], replaced(index, axis)
        if isinstance(position, int):
            return element(tensors[min(max(position, 0), len(tensors) - 1)], others)
        return chosen([element(x, others) for x in tensors], position)

    return lazy(inserted(shape, axis, len(tensors)), at, *tensors, computes=False)


def _with_axes(x: X, rank: int) -> X:
    return x[(None,) * max(rank - len(x.shape), 0)] if len(x.shape) < rank else x


@row("torch.hstack")
def hstack(tensors: Sequence[X]) -> X:
    check(tensors, "hstack needs at least one tensor")
    return cat([_with_axes(x, 1) for x in tensors], int(len(tensors[0].shape) > 1))


row("torch.vstack torch.row_stack")(lambda tensors: cat([_with_axes(x, 2) for x in tensors]))


def _wrapped(i: Int, size: Int) -> Int:
    return known(operate("circular", i, size))


@row(".repeat")
def repeat(x: X, *counts: Any, repeats: Any = None) -> X:
    times = [as_size(count) for count in spread(counts, repeats)]
    check(len(times) >= len(x.shape), f"repeat needs a count for each axis of {x!r}")
    x = _with_axes(x, len(times))
    source = lambda index: [
        i if is_fixed(count, 1) else 0 if is_fixed(size, 1) else i - size * quotient(i, size)
        for i, size, count in zip(index, x.shape, times)
    ]
    return rearranged(x, [size * count for size, count in zip(x.shape, times)], source)


@row()
def tile(x: X, *counts: Any, dims: Any = None) -> X:
    times = spread(counts, dims)
    return repeat(x, [*[1] * (len(x.shape) - len(times)), *times])


@row()
def repeat_interleave(x: X, repeats: Any, dim: Any = None, *, output_size: Any = None) -> X:
    if isinstance(repeats, Tensor):
        raise TypeError("with a tensor of repeats the size depends on data: use index_select")
    x, dim = (x.flatten(), 0) if dim is None else (x, dim)
    axis, count = axis_of(dim, len(x.shape)), as_size(repeats)
    source = lambda index: replaced(index, axis, quotient(index[axis], count))
    return rearranged(x, replaced(x.shape, axis, x.shape[axis] * count), source)


@row()
def flip(x: X, *listed: Any, dims: Any = None) -> X:
    given = spread(listed, dims)
    axes = axes_of(given, len(x.shape)) if given else []
    source = lambda index: [x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(index)]
    return rearranged(x, x.shape, source)


@row()
def flipud(x: X) -> X:
    check(x.shape, "flipud needs an axis")
    return flip(x, 0)


row("fliplr")(lambda x: flip(x, 1))


@row()
def rot90(x: X, k: int = 1, dims: Sequence[int] = (0, 1)) -> X:
    check(len(dims) == 2 and len(x.shape) >= 2, "rot90 turns in a plane of two axes")
    first, second = axes_of(dims, len(x.shape))
    for _ in range(k % 4):
        x = flip(x, second).transpose(first, second)
    return x


@row()
def roll(x: X, shifts: Any, dims: Any = ()) -> X:
    shifts, dims = spread([shifts]), [] if dims is None else spread([dims])
    if not dims and len(shifts) == 1:
        return roll(x.flatten(), shifts, 0).reshape(x.shape)
    check(shifts and len(shifts) == len(dims), "roll needs one shift for each of its dims")
    check(x.shape, "a single value has no axis to roll")

    def source(index: Index) -> Index:
        for shift, dim in zip(shifts, dims):
            axis = axis_of(dim, len(x.shape))
            index = replaced(index, axis, _wrapped(index[axis] - as_integer(shift), x.shape[axis]))
        return index

    note_shift(x)
    return rearranged(x, x.shape, source)


@row("F.pad")
def pad(x: X, pad: Sequence[Any], mode: str = "constant", value: X = None) -> X:
    check(mode in ("constant", "reflect", "replicate", "circular"), f"pad has no mode {mode!r}")
    check(len(pad) % 2 == 0 and len(pad) <= 2 * len(x.shape), f"{x!r} cannot be padded by {pad}")
    check(mode == "constant" or value is None or value == 0, f"the mode {mode!r} takes no value")
    ends = {
        len(x.shape) - 1 - k: (as_integer(pad[2 * k]), as_integer(pad[2 * k + 1]))
        for k in range(len(pad) // 2)
    }
    ends = {axis: both for axis, both in ends.items() if not all(is_fixed(e, 0) for e in both)}
    for axis, both in ends.items():
        if mode != "constant":
            at_least(x.shape[axis], 1)
        for width in both if mode in ("reflect", "circular") else ():
            at_most(width, x.shape[axis] - (mode == "reflect"))
        if mode == "circular" and any(isinstance(width, int) and width < 0 for width in both):
            raise TypeError("formulas have no circular padding by a negative width: slice first")

    def at(index: Index) -> X:
        moved = [i - ends[axis][0] if axis in ends else i for axis, i in enumerate(index)]
        if mode == "constant":
            inside = is_within([moved[a] for a in ends], [x.shape[a] for a in ends])
            return to.where(
                inside, element(x, moved), like(0 if value is None else value, sample(x))
            )
        fold = lambda axis, i: operate(mode, i, x.shape[axis]) if axis in ends else i
        return element(x, [fold(axis, i) for axis, i in enumerate(moved)])

    shape = [as_size(size + sum(ends.get(axis, ()))) for axis, size in enumerate(x.shape)]
    return lazy(shape, at, x, computes=False)


def _triangle(x: X, keeps: Any) -> X:
    check(len(x.shape) >= 2, f"a triangle needs two axes, got {x!r}")
    zero = like(0, sample(x))
    return lazy(x.shape, lambda i: to.where(keeps(i[-1] - i[-2]), element(x, i), zero), x)


row("tril")(lambda x, diagonal=0: _triangle(x, lambda offset: offset <= diagonal))
row("triu")(lambda x, diagonal=0: _triangle(x, lambda offset: offset >= diagonal))


@row()
def diag_embed(x: X, offset: int = 0, dim1: int = -2, dim2: int = -1) -> X:
    check(x.shape, "diag_embed needs an axis")
    size, zero = x.shape[-1] + abs(offset), like(0, sample(x))

    def at(index: Index) -> X:
        *others, i, j = index
        return to.where(j - i == offset, element(x, [*others, i if offset >= 0 else j]), zero)

    return lazy([*x.shape[:-1], size, size], at, x).movedim((-2, -1), (dim1, dim2))


@row()
def diag(x: X, diagonal: int = 0) -> X:
    check(len(x.shape) in (1, 2), f"diag takes a vector or a matrix, got {x!r}")
    return diag_embed(x, diagonal) if len(x.shape) == 1 else x.diagonal(diagonal)


@row()
def diff(x: X, n: int = 1, dim: int = -1, prepend: X = None, append: X = None) -> X:
    check(x.shape and n >= 0, "diff needs an axis, and an order of at least 0")
    before = [slice(None)] * axis_of(dim, len(x.shape))
    if n > 0:
        x = cat([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(None, -1))]
        x = later ^ earlier if kind(x) == "bool" else later - earlier
    return x


def _parts_of(size: Int, count: Int) -> Int:
    require("divisible", operate("eq", size % count, 0), size, count)
    return quotient(size, count)


@row("pixel_shuffle F.pixel_shuffle")
def pixel_shuffle(x: X, upscale_factor: Any) -> X:
    check(len(x.shape) >= 3, f"pixel_shuffle needs three axes, got {x!r}")
    (*batch, c, h, w), r = x.shape, as_integer(upscale_factor)
    at_least(r, 1)

    def source(index: Index) -> Index:
        *others, k, i, j = index
        return [*others, (k * r + i % r) * r + j % r, i // r, j // r]

    return rearranged(x, [*batch, _parts_of(c, r * r), h * r, w * r], source)


@row("pixel_unshuffle F.pixel_unshuffle")
def pixel_unshuffle(x: X, downscale_factor: Any) -> X:
    check(len(x.shape) >= 3, f"pixel_unshuffle needs three axes, got {x!r}")
    (*batch, c, h, w), r = x.shape, as_integer(downscale_factor)
    at_least(r, 1)

    def source(index: Index) -> Index:
        *others, k, i, j = index
        return [*others, k // (r * r), i * r + k // r % r, j * r + k % r]

    return rearranged(x, [*batch, c * r * r, _parts_of(h, r), _parts_of(w, r)], source)


@row("F.channel_shuffle")
def channel_shuffle(x: X, groups: Any) -> X:
    check(len(x.shape) > 2, f"channel_shuffle needs a batch, channels and more, got {x!r}")
    at_least(groups := as_integer(groups), 1)
    each = _parts_of(x.shape[1], groups)
    source = lambda index: replaced(index, 1, index[1] % groups * each + index[1] // groups)
    return rearranged(x, x.shape, source)
