"""What the rows share: `dim` arguments, broadcasting, and edits of an index."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._formula.context import current_trace
from .._formula.sizes import Int, as_integer, common, is_fixed, quotient
from .._formula.tensors import Index, Tensor, as_traced, element, lazy, sample
from .._formula.values import Traced, kind_of, known, operate

X = Any  # a tensor, a value or a Python number

NEEDS_AXES = (
    "works along axes, and this value has none that the formula can see: name them in a shape "
    'string, as in lib.formula("[..., n] -> [..., n]")'
)


def shape_of(x: X) -> Sequence[Int]:
    return x.shape if isinstance(x, Traced) else ()


def kind(x: X) -> str:
    return kind_of(sample(as_traced(x)))


def check(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def check_floating(x: X, name: str) -> None:
    if kind(x) in ("bool", "long"):
        raise TypeError(f"{name} needs floats, got integers or bools: convert them with .float()")


def axis_of(dim: Any, rank: int) -> int:
    """As in PyTorch, a single value takes 0 and -1."""
    if rank == 0 and current_trace().hides_axes:
        raise TypeError(f"dim={dim} {NEEDS_AXES}")
    dim, count = operator.index(known(dim)), max(rank, 1)
    if not -count <= dim < count:
        raise IndexError(
            f"dim {dim} is out of range for {rank} named axes (batch axes do not count)"
        )
    return dim % count


def axes_of(dims: Any, rank: int) -> list[int]:
    """None and an empty tuple mean all."""
    listed = [] if dims is None else dims if isinstance(dims, (tuple, list)) else [dims]
    axes = [axis_of(dim, rank) for dim in listed]
    check(len({*axes}) == len(axes), f"an axis is named twice in {dims}")
    return axes if axes and rank else list(range(rank))


def spread(arguments: Sequence[Any], keyword: Any = None) -> list[Any]:
    """The items of `f(a, b)`, of `f((a, b))` or of `f(size=(a, b))`."""
    if keyword is not None:
        arguments = [keyword]
    is_one = len(arguments) == 1 and isinstance(arguments[0], (tuple, list))
    return list(arguments[0] if is_one else arguments)


def for_each_axis(given: Any, count: int, name: str) -> list[Int]:
    items = spread([given])
    check(len(items) in (1, count), f"{name} is one number or {count}, got {given}")
    return [as_integer(item) for item in items] * (count // len(items))


def replaced(items: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    return [*items[:axis], *new, *items[axis + 1 :]]


def inserted(items: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    return [*items[:axis], *new, *items[axis:]]


def flat_index(index: Index, shape: Sequence[Int]) -> Int:
    position = 0
    for axis, (i, size) in enumerate(zip(index, shape)):
        position = position * size + i if axis else i
    return position


def split_index(position: Int, shape: Sequence[Int]) -> list[Int]:
    index: list[Int] = []
    for size in reversed(shape[1:]):
        outer = quotient(position, size)
        index.insert(0, position - size * outer)
        position = outer
    return [position, *index] if shape else []


def is_within(index: Index, shape: Sequence[Int]) -> X:
    return all_of(operate("in_range", i, size) for i, size in zip(index, shape))


def all_of(conditions: Iterable[X]) -> X:
    return functools.reduce(operator.and_, conditions, True)


def broadcast_shapes(*shapes: Sequence[Int]) -> list[Int]:
    result: list[Int] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if is_fixed(result[axis], 1):
                result[axis] = size
            elif not is_fixed(size, 1):
                result[axis] = common(result[axis], size, "broadcast")
    return result


def broadcast_element(x: X, index: Index) -> X:
    if not isinstance(x, Tensor):
        return x
    shape = x._content().shape
    own = index[len(index) - len(shape) :]
    return element(x, [0 if is_fixed(size, 1) else i for i, size in zip(own, shape)])


def rearranged(x: X, shape: Sequence[Int], source: Callable[[Index], Index]) -> X:
    """The tensor whose element at each index is that of `x` at `source(index)`."""
    return lazy(shape, lambda index: element(x, source(index)), x, computes=False)


def expanded(x: X, shape: Sequence[Int]) -> X:
    own = shape_of(x)
    check(len(own) <= len(shape), f"{x!r} has too many axes to broadcast to {list(shape)}")
    for size, wanted in zip(reversed(own), reversed(shape)):
        if not is_fixed(size, 1):
            common(wanted, size, "broadcast")
    return lazy(shape, lambda index: broadcast_element(x, index), x, computes=False)


def note_shift(x: X, count: int = 1) -> None:
    """It will be read at shifted indices. A computed tensor that often is becomes a stage."""
    if isinstance(x, Tensor):
        x._content().shifted_reads += count


def elementwise(function: Callable[..., X]) -> Callable[..., X]:
    @functools.wraps(function)
    def whole(*args: Any, **kwargs: Any) -> X:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if not tensors:
            return function(*args, **kwargs)

        def at(index: Index) -> X:
            keywords = {name: broadcast_element(x, index) for name, x in kwargs.items()}
            return function(*[broadcast_element(x, index) for x in args], **keywords)

        return lazy(broadcast_shapes(*(x._content().shape for x in tensors)), at, *tensors)

    return whole
