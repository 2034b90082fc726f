"""Turns the language's flexible arguments into the lists that the builder takes."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._core.loader import _C
from .context import current_trace
from .sizes import common
from .tensors import Tensor, element
from .values import Operand, Value, operate, term

Rule = str | float | None


@dataclass(frozen=True)
class Sides:
    low: Rule
    high: Rule


AxisBoundary = Rule | Sides
Boundary = AxisBoundary | Sequence[AxisBoundary]
Shape = Operand | Sequence[Operand]


@dataclass(frozen=True, eq=False)
class Range:
    start: Operand
    stop: Operand

    def __iter__(self) -> Any:
        raise TypeError(
            "Python cannot loop over to.range: pass it to a reduction, as in "
            "to.sum(to.range(a, b), lambda k: ...)"
        )


Extent = Operand | Range | range
Extents = Extent | Sequence[Extent]


def as_tuple(things: Any) -> tuple[Any, ...]:
    return tuple(things) if isinstance(things, (tuple, list)) else (things,)


def ends_of(extents: Extents) -> list[Any]:
    """Each extent's start, then its stop."""
    ends = []
    for extent in as_tuple(extents):
        if isinstance(extent, range) and extent.step != 1:
            raise ValueError(f"an extent has step 1, got {extent}: multiply the index instead")
        is_range = isinstance(extent, (Range, range))
        ends += [term(extent.start), term(extent.stop)] if is_range else [0, term(extent)]
    return ends


def rules_at_ends(boundary: Boundary) -> list[Rule]:
    return [
        end
        for r in as_tuple(boundary)
        for end in ((r.low, r.high) if isinstance(r, Sides) else [r])
    ]


def rules_of(boundary: Boundary, name: str, rank: int) -> list[Any]:
    """The rule on each named axis of the tensor `name`."""
    rules = as_tuple(boundary)
    for rule in rules_at_ends(boundary):
        if rule is not None and not isinstance(rule, (str, numbers.Real)):
            raise TypeError(
                f"a boundary is a name, a number or None, got {type(rule).__name__} for {name}"
            )
    _C.check_boundaries(rules)
    if not isinstance(boundary, (tuple, list)) or rank == 0:
        return list(rules) * rank
    if len(rules) != rank:
        raise ValueError(
            f"a tuple of boundaries has one for each named axis, but {name} has {rank} and the "
            f"tuple {len(rules)}: a dict gives each parameter its own"
        )
    return list(rules)


def declaration(
    function: Any, default_name: str, shape: Shape, boundary: Boundary
) -> tuple[str, list[Any], list[Any]]:
    """A stage's name, sizes and rules."""
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else default_name
    sizes = [term(size) for size in as_tuple(shape)]
    return name, sizes, rules_of(boundary, name, len(sizes))


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError:
        return False
    return True


def require_arity(function: Any, count: int, expected: str, parameters: str) -> None:
    if not callable(function):
        example = f"lambda {parameters}".strip()
        raise TypeError(f"{expected}, as in `{example}: ...`, got {type(function).__name__}")
    if not _takes(function, count):
        raise TypeError(f"{expected}, got one of {inspect.signature(function)}")


def as_function(
    function: Any, count: int, owner: str, last_size: Callable[[], Any] | None = None
) -> Callable[..., Any]:
    """`function`, which must take `count` indices.

    Where there is a `last_size`, it may take one fewer and return that axis.
    """
    expected = f"{owner} needs a function of {count} {'index' if count == 1 else 'indices'}"
    can_be_short = last_size is not None and count > 0 and callable(function)
    if not (can_be_short and not _takes(function, count) and _takes(function, count - 1)):
        require_arity(function, count, expected, ", ".join("ijklpqrstuvwxyza"[:count]))
        return function  # type: ignore[no-any-return]

    def whole(*index: Value) -> Any:
        assert last_size is not None
        row = function(*index[:-1])
        if isinstance(row, Tensor) and len(row.shape) == 1:
            common(last_size(), row.shape[0])
            return element(row, index[-1:])
        if not isinstance(row, (list, tuple)) or not row:
            raise TypeError(f"{expected}, or one of {count - 1} that returns a list for the last")
        common(last_size(), len(row))
        return chosen(row, index[-1])

    return whole


def chosen(items: Sequence[Any], position: Any) -> Any:
    """The item at a traced position, which is in range."""
    result = items[-1]
    for k in reversed(range(len(items) - 1)):
        result = operate("where", position == k, items[k], result)
    return result


def of_indices(
    function: Callable[..., Any], convert: Callable[[Any], Any] = term
) -> Callable[[list[Any]], Any]:
    """`function` as the builder calls it."""

    def body(nodes: list[Any]) -> Any:
        with current_trace().inside([*map(Value, nodes)]):
            return convert(function(*map(Value, nodes)))

    return body
