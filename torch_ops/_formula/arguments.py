"""Turns the language's flexible arguments into the lists that the builder takes."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._core.loader import _C
from .values import Operand, Value, term

AxisBoundary = str | float | None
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


def rules_of(boundary: Boundary, name: str, rank: int) -> list[Any]:
    """The rule on each named axis of the tensor `name`."""
    rules = as_tuple(boundary)
    for rule in rules:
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


def require_arity(function: Any, count: int, expected: str, parameters: str) -> None:
    if not callable(function):
        example = f"lambda {parameters}".strip()
        raise TypeError(f"{expected}, as in `{example}: ...`, got {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind(*range(count))
    except TypeError:
        raise TypeError(f"{expected}, got one of {signature}") from None


def of_indices(
    function: Any, count: int, owner: str, convert: Callable[[Any], Any] = term
) -> Callable[[list[Any]], Any]:
    """`function`, which must take `count` indices, as the builder calls it."""
    expected = f"{owner} needs a function of {count} {'index' if count == 1 else 'indices'}"
    require_arity(function, count, expected, ", ".join("ijklpqrstuvwxyza"[:count]))
    return lambda nodes: convert(function(*map(Value, nodes)))
