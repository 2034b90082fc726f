"""The functions of the formula language. They are documented in docs/formulas.md."""

from collections.abc import Callable
from typing import Any

from .._core.loader import _C
from .arguments import (
    Boundary,
    Extent,
    Extents,
    Range,
    Shape,
    as_tuple,
    declaration,
    ends_of,
    of_indices,
    rules_of,
)
from .state import recurrence, scan
from .values import Indexable, Operand, Value, clamp, current_builder, expose, operate, term

__all__ = [
    "abs", "acos", "amax", "amin", "argmax", "argmin", "asin", "atan", "atan2", "ceil", "clamp",
    "cos", "cosh", "detach", "erf", "exp", "expm1", "floor", "isnan", "log", "log1p", "maximum",
    "minimum", "range", "recurrence", "round", "rsqrt", "scan", "scatter_add", "sigmoid", "sign",
    "sin", "sinh", "sqrt", "stage", "sum", "table", "tan", "tanh", "where",
]  # fmt: skip

_MAX_AXES = 16

Body = Callable[..., Operand]


def _pointwise(name: str) -> Callable[[Operand], Value]:
    def function(x: Operand) -> Value:
        return operate(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch.{name}` of one value in a formula."
    return function


abs, sign, detach, isnan = map(_pointwise, ("abs", "sign", "detach", "isnan"))
floor, ceil, round = map(_pointwise, ("floor", "ceil", "round"))
sqrt, rsqrt, erf, sigmoid = map(_pointwise, ("sqrt", "rsqrt", "erf", "sigmoid"))
exp, expm1, log, log1p = map(_pointwise, ("exp", "expm1", "log", "log1p"))
sin, cos, tan = map(_pointwise, ("sin", "cos", "tan"))
asin, acos, atan = map(_pointwise, ("asin", "acos", "atan"))
sinh, cosh, tanh = map(_pointwise, ("sinh", "cosh", "tanh"))


def atan2(y: Operand, x: Operand) -> Value:
    """The angle of the point (x, y). At the origin both slopes are 0."""
    return operate("atan2", y, x)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller value, or NaN if either is. A tie shares the gradient."""
    return operate("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger value, or NaN if either is. A tie shares the gradient."""
    return operate("maximum", a, b)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` if `condition`, else `b`. The other side raises nothing and adds to no derivative."""
    return operate("where", condition, a, b)


def range(start: Operand, stop: Operand | None = None) -> Range:
    """An extent from `start` up to `stop`, which may be any integer expressions."""
    return Range(0, start) if stop is None else Range(start, stop)


def _reduce(name: str, combine: _C.Combine, extents: Extents, function: Body) -> Value:
    body = of_indices(function, len(as_tuple(extents)), f"to.{name}")
    return Value(current_builder().reduce(combine, ends_of(extents), body))


def sum(extents: Extents, function: Body) -> Value:
    """The sum of `function` over an extent, or a tuple of them. An empty sum is 0."""
    return _reduce("sum", _C.Combine.add, extents, function)


def amax(extents: Extents, function: Body) -> Value:
    """The maximum of `function` over the extents. Ties share the gradient."""
    return _reduce("amax", _C.Combine.max, extents, function)


def amin(extents: Extents, function: Body) -> Value:
    """The minimum of `function` over the extents. Ties share the gradient."""
    return _reduce("amin", _C.Combine.min, extents, function)


def _position(name: str, extreme: _C.Combine, extent: Extent, function: Body) -> Value:
    if len(as_tuple(extent)) != 1:
        raise TypeError(
            f"to.{name} takes one extent: for two, use h * w and split the index with // and %"
        )
    body = of_indices(function, 1, f"to.{name}")
    return Value(current_builder().position_of(extreme, ends_of(extent), body))


def argmax(extent: Extent, function: Body) -> Value:
    """The first index at which `function` is largest, or NaN."""
    return _position("argmax", _C.Combine.max, extent, function)


def argmin(extent: Extent, function: Body) -> Value:
    """The first index at which `function` is smallest, or NaN."""
    return _position("argmin", _C.Combine.min, extent, function)


def stage(shape: Shape, function: Body, boundary: Boundary = None) -> Any:
    """An intermediate tensor whose element at each index is `function` of that index."""
    declared = declaration(function, "stage", shape, boundary)
    body = of_indices(function, len(as_tuple(shape)), "to.stage")
    return expose(current_builder().stage(*declared, body))


def _contribution(result: Any) -> list[Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise TypeError(
            "the function of to.scatter_add returns (indices, value), as in "
            "`lambda k: ((row[k], column[k]), x[k])`"
        )
    return [term(part) for part in (*as_tuple(result[0]), result[1])]


def scatter_add(
    shape: Shape | Indexable,
    extents: Extents,
    function: Callable[..., tuple[Any, Operand]],
    boundary: Boundary = None,
) -> Any:
    """A stage of zeros, to which each point of the extents adds `(indices, value)`.

    Given a tensor in place of the shape, it adds to a copy of that, which keeps its boundary.
    """
    if callable(shape):
        raise TypeError("to.scatter_add cannot add to a function: give it a shape with to.stage")
    name, sizes, rules = declaration(
        function, "scatter", shape.shape if isinstance(shape, Indexable) else shape, boundary
    )
    body = of_indices(function, len(as_tuple(extents)), "to.scatter_add", _contribution)
    builder, ends = current_builder(), ends_of(extents)
    if isinstance(shape, Indexable):
        rules = [] if boundary is None else rules
        return expose(builder.scatter_onto(name, shape._tensor, rules, ends, body))
    return expose(builder.scatter_add(name, sizes, rules, ends, body))


def table(elements: Any, boundary: Boundary = None) -> Any:
    """Constants from a nested list, indexed like an input."""
    shape: list[int] = []
    level = [elements]
    while any(isinstance(item, (tuple, list)) for item in level):
        shape.append(len(level[0]) if isinstance(level[0], (tuple, list)) else -1)
        if any(not isinstance(row, (tuple, list)) or len(row) != shape[-1] for row in level):
            raise ValueError(f"the rows of a table differ in length on axis {len(shape) - 1}")
        if len(shape) > _MAX_AXES:
            raise ValueError(f"a table has at most {_MAX_AXES} axes: merge some")
        level = [item for row in level for item in row]
    if any(isinstance(item, Value) for item in level):
        raise TypeError("a table holds Python numbers: for traced values use to.stage or to.where")
    rules = rules_of(boundary, "table", len(shape))
    return expose(current_builder().table(shape, rules, [term(item) for item in level]))
