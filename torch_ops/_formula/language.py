"""The functions of the formula language. They are documented in docs/formulas.md."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from .._core.loader import _C
from .arguments import (
    Extent,
    Extents,
    Range,
    Rule,
    Sides,
    as_function,
    as_tuple,
    ends_of,
    of_indices,
)
from .context import current_builder, current_trace
from .parts import in_parts
from .random import rand, randn
from .stages import scatter_add, scatter_max, scatter_min, stage, table
from .state import recurrence, scan
from .values import (
    KindError,
    Operand,
    Value,
    as_value,
    clamp,
    complex_value,
    known,
    operate,
    result_of,
    term,
)

__all__ = [
    "abs", "acos", "amax", "amin", "argmax", "argmin", "asin", "atan", "atan2", "ceil", "clamp",
    "cos", "cosh", "detach", "erf", "exp", "expm1", "floor", "isnan", "log", "log1p", "logsumexp",
    "maximum", "mean", "minimum", "prod", "rand", "randn", "range", "recurrence", "round", "rsqrt",
    "scan", "scatter_add", "scatter_max", "scatter_min", "sides", "sigmoid", "sign", "sin", "sinh",
    "sqrt", "stage", "sum", "table", "tan", "tanh", "where",
]  # fmt: skip


Body = Callable[..., Operand]


def _pointwise(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return operate(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch.{name}` of a value or a tensor in a formula."
    return function


abs, sign, detach, isnan = map(_pointwise, ("abs", "sign", "detach", "isnan"))
floor, ceil, round = map(_pointwise, ("floor", "ceil", "round"))
sqrt, rsqrt, erf, sigmoid = map(_pointwise, ("sqrt", "rsqrt", "erf", "sigmoid"))
exp, expm1, log, log1p = map(_pointwise, ("exp", "expm1", "log", "log1p"))
sin, cos, tan = map(_pointwise, ("sin", "cos", "tan"))
asin, acos, atan = map(_pointwise, ("asin", "acos", "atan"))
sinh, cosh, tanh = map(_pointwise, ("sinh", "cosh", "tanh"))


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y). At the origin both slopes are 0."""
    return operate("atan2", y, x)


def minimum(a: Any, b: Any) -> Any:
    """The smaller value, or NaN if either is. A tie shares the gradient."""
    return operate("minimum", a, b)


def maximum(a: Any, b: Any) -> Any:
    """The larger value, or NaN if either is. A tie shares the gradient."""
    return operate("maximum", a, b)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` if `condition`, else `b`. The other side raises nothing and adds to no derivative."""
    return operate("where", condition, a, b)


def range(start: Operand, stop: Operand | None = None) -> Range:
    """An extent from `start` up to `stop`, which may be any integer expressions."""
    return Range(0, start) if stop is None else Range(start, stop)


def sides(low: Rule, high: Rule) -> Sides:
    """A boundary with one rule below an axis, and another above it."""
    return Sides(low, high)


def _reduce(name: str, combine: _C.Combine, extents: Extents, function: Body) -> Value:
    function = as_function(function, len(as_tuple(extents)), f"to.{name}")
    builder, ends = current_builder(), ends_of(extents)
    nodes, dtype = in_parts(lambda part: builder.reduce(combine, ends, of_indices(function, part)))
    if len(nodes) > 1 and combine != _C.Combine.add:
        raise KindError(f"complex numbers have no order, so no to.{name}: take abs of them")
    return (
        result_of(nodes[0], dtype)
        if len(nodes) == 1
        else complex_value(*(result_of(n, dtype) for n in nodes))
    )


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
    body = of_indices(as_function(function, 1, f"to.{name}"))
    return Value(current_builder().position_of(extreme, ends_of(extent), body))


def argmax(extent: Extent, function: Body) -> Value:
    """The first index at which `function` is largest, or NaN."""
    return _position("argmax", _C.Combine.max, extent, function)


def argmin(extent: Extent, function: Body) -> Value:
    """The first index at which `function` is smallest, or NaN."""
    return _position("argmin", _C.Combine.min, extent, function)


def _ranges(extents: Extents) -> list[tuple[Any, Any]]:
    ends = [end if isinstance(end, (int, float)) else known(Value(end)) for end in ends_of(extents)]
    return list(zip(ends[::2], ends[1::2]))


def mean(extents: Extents, function: Body) -> Value:
    """The sum over the number of its terms. An empty mean is NaN."""
    total = _reduce("mean", _C.Combine.add, extents, function)
    counts = [maximum(stop - start, 0) for start, stop in _ranges(extents)]
    average: Value = total / functools.reduce(operator.mul, counts, 1)
    return average


def prod(extents: Extents, function: Body) -> Value:
    """The product of `function` over extents that no index or element changes. If empty, 1."""
    ranges = _ranges(extents)
    function = as_function(function, len(ranges), "to.prod")
    if not ranges:
        return as_value(function())
    start, stop = ranges[0]
    count, rest = known(stop - start), tuple(Range(*ends) for ends in ranges[1:])
    factor = lambda k: prod(rest, lambda *inner: function(start + k, *inner))
    if not isinstance(count, int) and not term(count).is_static:
        raise TypeError(
            "the extent of to.prod may use sizes and int attributes, but no index or element: "
            "take the longest, and give to.where(k < stop, x[k], 1) as the factor"
        )

    def partial(before: Any, k: Value) -> Any:
        return before[k - 1] * factor(k)

    # A running product has exact derivatives of every order, also at zeros.
    product: Value = recurrence(count, partial, boundary=1)[count - 1 + as_value(0)]
    return product


def logsumexp(extents: Extents, function: Body) -> Value:
    """log(sum(exp(function))), with no overflow. A term of -inf has a gradient of 0."""
    function = as_function(function, len(as_tuple(extents)), "to.logsumexp")
    function = current_trace().repeatable(function)
    has_terms = functools.reduce(operator.and_, [a < b for a, b in _ranges(extents)], True)
    top = where(has_terms, operate("shift", amax(extents, function)), -math.inf)
    shift = where(abs(top) == math.inf, 0.0, top)
    total = sum(extents, lambda *k: exp(function(*k) - shift))
    result: Value = where(top == -math.inf, -math.inf, log(total) + shift)
    return result
