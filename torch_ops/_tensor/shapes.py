"""Views, which map indices."""

from collections.abc import Callable, Sequence
from typing import Any

from .._formula.aliases import view_of, view_or_copy
from .._formula.context import current_trace
from .._formula.sizes import (
    Int,
    are_same,
    as_integer,
    as_size,
    at_least,
    at_most,
    common,
    equality,
    from_start,
    is_fixed,
    larger,
    oracle_for,
    product,
    quotient,
    require,
    smaller,
)
from .._formula.tensors import Index, Tensor, as_traced, element, lazy, rules_in
from .._formula.values import known, operate
from .axes import (
    X,
    axes_of,
    axis_of,
    broadcast_shapes,
    check,
    expanded,
    flat_index,
    inserted,
    note_shift,
    rearranged,
    replaced,
    split_index,
    spread,
)
from .rows import Family
from .subscripts import Slice, subscripted

family = Family("Shapes")
view = family.view


def _remaining(old: Sequence[Int], others: Sequence[Int]) -> Int:
    """The size that -1 stands for."""
    old, divisors = [size for size in old if not is_fixed(size, 1)], []
    for size in others:
        same = [k for k, own in enumerate(old) if equality(own, size) is True]
        if same:
            del old[same[0]]
        else:
            divisors.append(size)
    divisor = product(divisors)
    whole = quotient(product(old), divisor)
    if len(old) < 2 or equality(whole * divisor, product(old)) is True:
        return whole
    # Where the first axis divides evenly, as a group norm's channels do, the others stay whole.
    part = quotient(old[0], divisor)
    if oracle_for(divisor, *old):
        if not are_same(part * divisor, old[0]):
            return whole
        common(part * divisor, old[0])
        return product([part, *old[1:]])
    divides = operate("eq", part * divisor, old[0])
    return known(operate("either", divides, product([part, *old[1:]]), whole))


def _without_ends(old: Sequence[Int], new: Sequence[Int], axis: int) -> tuple[list[Int], list[Int]]:
    """The old sizes and the new but `axis`, less those at either end that stay as they are."""
    olds, before, after = (
        [s for s in sizes if not is_fixed(s, 1)] for sizes in (old, new[:axis], new[axis + 1 :])
    )
    for sizes, end in ((before, 0), (after, -1)):
        while sizes and olds and are_same(sizes[end], olds[end]):
            common(sizes.pop(end), olds.pop(end))
    return olds, before + after


def _groups(old: Sequence[Int], new: Sequence[Int]) -> list[tuple[list[int], list[int]]]:
    """Runs of old and of new axes that hold the same elements, as short as can be proved."""
    olds, news = ([k for k, size in enumerate(s) if not is_fixed(size, 1)] for s in (old, new))
    match = lambda a, b: are_same(product(old[k] for k in a), product(new[k] for k in b))
    groups = []
    while olds and news and match(olds[-1:], news[-1:]):
        groups.append(([olds.pop()], [news.pop()]))
    while olds or news:
        ends = ((i, j) for i in range(1, len(olds) + 1) for j in range(1, len(news) + 1))
        i, j = next(((i, j) for i, j in ends if match(olds[:i], news[:j])), (len(olds), len(news)))
        groups.append((olds[:i], news[:j]))
        olds, news = olds[i:], news[j:]
    return groups


def reshaped(x: X, shape: Sequence[Any]) -> X:
    old, new = x.shape, [size if is_fixed(size, -1) else as_size(size) for size in shape]
    if oracle := current_trace().sizes:
        new = [oracle.settled(size) for size in new]
    open_axes = [axis for axis, size in enumerate(new) if is_fixed(size, -1)]
    check(len(open_axes) <= 1, "only one size can be -1")
    for axis in open_axes:
        check(not any(is_fixed(size, 0) for size in new), "-1 could be any size beside a 0")
        new[axis] = _remaining(*_without_ends(old, new, axis))
    if oracle:
        new = [oracle.settled(size) for size in new]
    else:
        common(product(old), product(new), "view")
    groups = [] if is_fixed(product(old), 0) else _groups(old, new)
    for olds, news in groups if oracle else ():
        common(product(old[k] for k in olds), product(new[k] for k in news))

    def source(index: Index) -> Index:
        places = [0] * len(old)
        for olds, news in groups:
            position = flat_index([index[k] for k in news], [new[k] for k in news])
            for axis, i in zip(olds, split_index(position, [old[k] for k in olds])):
                places[axis] = i
        return places

    result = rearranged(x, new, source)
    if isinstance(result, Tensor) and any(len(a) != 1 or len(b) != 1 for a, b in groups):
        result._content().is_reshaped = True
    return result


def _viewed(x: X, shape: Sequence[Any]) -> X:
    return view_of(x, lambda base: reshaped(base, shape), lambda old, new: reshaped(new, old.shape))


@view(".view")
def view_(x: X, *shape: Any, size: Any = None) -> X:
    if any(hasattr(item, "is_floating_point") and not hasattr(item, "shape") for item in shape):
        raise TypeError("a formula cannot view the bits of one dtype as another: convert with .to")
    return _viewed(x, spread(shape, size))


@view()
def reshape(x: X, *sizes: Any, shape: Any = None) -> X:
    back = lambda old, new: reshaped(new, old.shape)
    return view_or_copy(x, lambda base: reshaped(base, spread(sizes, shape)), back)


view(".view_as")(lambda x, other: _viewed(x, other.shape))
view(".reshape_as")(lambda x, other: reshape(x, other.shape))


@view()
def flatten(x: X, start_dim: int = 0, end_dim: int = -1) -> X:
    first, last = (axis_of(dim, len(x.shape)) for dim in (start_dim, end_dim))
    check(first <= last, "start_dim cannot come after end_dim")
    return reshape(x, [*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :]])


view("ravel")(lambda x: flatten(x))


@view()
def unflatten(x: X, dim: int, sizes: Sequence[Any]) -> X:
    axis = axis_of(dim, len(x.shape))
    check(x.shape and sizes, "unflatten needs an axis, and sizes for it")
    others = product(size for size in sizes if not is_fixed(size, -1))
    sizes = [quotient(x.shape[axis], others) if is_fixed(size, -1) else size for size in sizes]
    common(x.shape[axis], product(sizes), "view")
    return _viewed(x, replaced(x.shape, axis, *sizes))


@view()
def unsqueeze(x: X, dim: int) -> X:
    return subscripted(x, (*[slice(None)] * axis_of(dim, len(x.shape) + 1), None))


@view()
def squeeze(x: X, *dims: Any, dim: Any = None) -> X:
    listed = spread(dims, dim)
    axes = axes_of(listed, len(x.shape)) if listed or not (dims or dim is not None) else []
    for axis in axes:
        if not isinstance(size := x.shape[axis], int):
            require("squeeze", size != 1, axis, size)
    return _viewed(x, [s for a, s in enumerate(x.shape) if not (a in axes and is_fixed(s, 1))])


def permuted(x: X, order: Sequence[int]) -> X:
    """Each axis takes its boundary along."""
    source = lambda index: [index[order.index(axis)] for axis in range(len(order))]
    shape, rules = ([items[axis] for axis in order] for items in (x.shape, rules_in(x)))
    result = lazy(shape, lambda i: element(x, source(i)), x, computes=False, rules=rules)
    if order:
        result._content().follow = lambda index: x._content().read(source(index))
    return result


@view()
def permute(x: X, *order: Any, dims: Any = None) -> X:
    given = spread(order, dims)
    check(len(given) == len(x.shape), f"{x!r} cannot be permuted by {given}")
    axes = axes_of(given, len(x.shape))
    back = [axes.index(axis) for axis in range(len(axes))]
    return view_of(x, lambda base: permuted(base, axes), lambda _, new: permuted(new, back))


@view("transpose swapdims swapaxes")
def transpose(x: X, dim0: int, dim1: int) -> X:
    a, b = (axis_of(dim, len(x.shape)) for dim in (dim0, dim1))
    return permute(x, [{a: b, b: a}.get(axis, axis) for axis in range(len(x.shape))])


@view("movedim moveaxis")
def movedim(x: X, source: Any, destination: Any) -> X:
    rank, source, destination = len(x.shape), spread([source]), spread([destination])
    check(len(source) == len(destination), "movedim needs a destination for each source")
    moved = dict(zip(axes_of(destination, rank), axes_of(source, rank))) if source else {}
    others = (axis for axis in range(rank) if axis not in moved.values())
    return permute(x, [moved[axis] if axis in moved else next(others) for axis in range(rank)])


@view()
def t(x: X) -> X:
    check(len(x.shape) <= 2, f"t() takes at most two axes, got {x!r}")
    return transpose(x, 0, -1)


@view(".mT")
def matrix_transpose(x: X) -> X:
    check(len(x.shape) != 1, f"expected a matrix, got {x!r}")
    return transpose(x, -2, -1) if x.shape else x


view(".T")(lambda x: permute(x, list(range(len(x.shape)))[::-1]))
view(".mH adjoint")(lambda x: matrix_transpose(x).conj())
view(".H")(lambda x: t(x).conj())


@view(".expand broadcast_to")
def expand(x: X, *sizes: Any, size: Any = None) -> X:
    wanted = spread(sizes, size)
    own = [*[-1] * (len(wanted) - len(x.shape)), *x.shape]
    check(len(own) == len(wanted), f"{x!r} has too many axes to expand to {wanted}")
    shape = [as_size(old if is_fixed(new, -1) else new) for old, new in zip(own, wanted)]
    return view_of(x, lambda base: expanded(base, shape))


view(".expand_as")(lambda x, other: expand(x, other.shape))


@family.anywhere("torch.broadcast_tensors")
def broadcast_tensors(*tensors: X) -> X:
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(expanded(x, shape) for x in tensors)


def _enter_at_least(rank: int, shape_for: Callable[[Sequence[Int]], Sequence[Int]]) -> None:
    def raised(*tensors: X) -> X:
        listed = [as_traced(x) for x in spread(tensors)]
        results = [x if len(x.shape) >= rank else _viewed(x, shape_for(x.shape)) for x in listed]
        return results[0] if len(results) == 1 else tuple(results)

    view(f"torch.atleast_{rank}d")(raised)


_enter_at_least(1, lambda shape: [1])
_enter_at_least(2, lambda shape: [1, *(shape or [1])])
_enter_at_least(3, lambda shape: [*[1, 1, *shape][-2:], 1])


def _along(x: X, dim: int, pick: Any) -> X:
    check(x.shape, "a single value has no axis to take from")
    return subscripted(x, (*[slice(None)] * axis_of(dim, len(x.shape)), pick))


def _size_along(x: X, dim: int) -> Int:
    check(x.shape, "a single value has no axis to take from")
    return x.shape[axis_of(dim, len(x.shape))]


view("select")(lambda x, dim, index: _along(x, dim, index))


@view()
def narrow(x: X, dim: int, start: Any, length: Any) -> X:
    size, start, length = _size_along(x, dim), as_integer(start), as_size(length)
    start = from_start(start, size)
    at_least(start, 0)
    at_most(start + length, size)
    return _along(x, dim, Slice(start, length))


def _fixed_count(count: Int, name: str) -> int:
    if oracle := oracle_for(count := known(count)):
        count = oracle.fixed(count)
    if not isinstance(count, int):
        raise TypeError(
            f"the number of pieces that {name} gives must not depend on a call: fix the size in "
            "the shape string, or use chunk, or split with a list of sizes"
        )
    return count


@view()
def unbind(x: X, dim: int = 0) -> X:
    return tuple(_along(x, dim, k) for k in range(_fixed_count(_size_along(x, dim), "unbind")))


@view()
def split_with_sizes(x: X, split_sizes: Sequence[Any], dim: int = 0) -> X:
    sizes = [as_size(size) for size in split_sizes]
    common(_size_along(x, dim), known(sum(sizes)))
    return tuple(_along(x, dim, Slice(sum(sizes[:k]), size)) for k, size in enumerate(sizes))


@view()
def split(x: X, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None) -> X:
    each = split_size_or_sections if split_size is None else split_size
    if isinstance(each, (tuple, list)):
        return split_with_sizes(x, each, dim)
    size, each = _size_along(x, dim), as_size(each)
    count = quotient(size, each)
    if equality(count * each, size) is not True:
        count = quotient(size + each - 1, each)
    count = max(_fixed_count(count, "split"), 1)
    return split_with_sizes(x, [*[each] * (count - 1), size - each * (count - 1)], dim)


@view()
def chunk(x: X, chunks: int, dim: int = 0) -> X:
    size, chunks = _size_along(x, dim), _fixed_count(chunks, "chunk")
    check(chunks > 0, f"chunks is at least 1, got {chunks}")
    each = quotient(size, chunks)
    if equality(each * chunks, size) is not True:
        each = quotient(size + chunks - 1, chunks)
        if isinstance(size, int) or oracle_for(size):
            return split(x, each, dim)
        require("pieces", (size > each * (chunks - 1)) | (size == 0), size, chunks)
    return split_with_sizes(x, [*[each] * (chunks - 1), size - each * (chunks - 1)], dim)


@view()
def tensor_split(x: X, indices_or_sections: Any, dim: int = 0) -> X:
    size, ends = _size_along(x, dim), indices_or_sections
    if not isinstance(ends, (tuple, list)):
        count = _fixed_count(ends, "tensor_split")
        check(count > 0, f"there is at least one section, got {count}")
        ends = [k * (size // count) + smaller(k, size % count) for k in range(1, count)]
    return tuple(_along(x, dim, slice(a, b)) for a, b in zip([0, *ends], [*ends, None]))


@view(".unfold")
def unfold(x: X, dimension: int, size: Any, step: Any) -> X:
    axis, size, step = axis_of(dimension, len(x.shape)), as_size(size), as_integer(step)
    at_least(step, 1)
    at_most(size, x.shape[axis] if x.shape else 1)
    if not x.shape:
        return view_of(x, lambda base: expanded(base, [size]))
    shape = [*replaced(x.shape, axis, larger(quotient(x.shape[axis] - size, step) + 1, 0)), size]
    source = lambda index: replaced(index[:-1], axis, index[axis] * step + index[-1])
    note_shift(x, 2)
    return view_of(x, lambda base: rearranged(base, shape, source))


@view()
def diagonal(x: X, offset: int = 0, dim1: int = 0, dim2: int = 1) -> X:
    check(len(x.shape) >= 2, f"a diagonal needs two axes, got {x!r}")
    rows, columns = axes_of([dim1, dim2], len(x.shape))
    top, left = larger(-offset, 0), larger(offset, 0)
    length = larger(smaller(x.shape[rows] - top, x.shape[columns] - left), 0)

    def source(index: Index) -> Index:
        places = index[:-1]
        for axis, start in sorted([(rows, top), (columns, left)], key=lambda pair: pair[0]):
            places = inserted(places, axis, start + index[-1])
        return places

    others = [size for axis, size in enumerate(x.shape) if axis not in (rows, columns)]

    def put(old: X, new: X) -> X:
        def at(index: Index) -> X:
            k = index[rows] - top
            own = element(new, [*(i for a, i in enumerate(index) if a not in (rows, columns)), k])
            return operate(
                "where",
                operate("eq", k, index[columns] - left) & (k >= 0),
                own,
                element(old, index),
            )

        return lazy(old.shape, at, old, new)

    return view_of(x, lambda base: rearranged(base, [*others, length], source), put)


@family.row(".fill_diagonal_", writes=True)
def fill_diagonal(x: X, fill_value: X) -> X:
    check(len(x.shape) == 2, f"in a formula, fill_diagonal_ takes a matrix, got {x!r}")
    x.diagonal().fill_(fill_value)
    return x
