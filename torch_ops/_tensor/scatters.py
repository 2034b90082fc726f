"""Writes at indices that are data."""

from collections.abc import Callable

from .._formula import language as to
from .._formula.sizes import extent
from .._formula.tensors import Index, element, lazy, sample, with_rules
from .._formula.values import as_value
from .axes import X, flat_index, kind, split_index
from .dtypes import like


def scattered(
    x: X, values: X, place: Callable[[Index], Index], reduce: str, include_self: bool = True
) -> X:
    """A copy of `x`, into which each element of `values` goes at `place` of its index."""
    shape, extents = [*map(extent, x.shape)], [*map(extent, values.shape)]
    x = with_rules(x, [None] * len(shape))

    def scatter(function: X, target: X, value: Callable[[Index], X]) -> X:
        return function(target, extents, lambda *k: ([*map(as_value, place(k))], value(k)))

    own = lambda k: element(values, k)
    if reduce == "replace":  # the last write wins
        last = scatter(to.scatter_max, shape, lambda k: flat_index(k, values.shape))

        def at(index: Index) -> X:
            winner = element(last, index)
            return to.where(winner < 0, element(x, index), own(split_index(winner, values.shape)))

        return lazy(x.shape, at, x, values)
    count = lambda: scatter(to.scatter_add, shape, lambda _: 1)
    if reduce in ("sum", "mean"):
        result = scatter(to.scatter_add, x if include_self else shape, own)
        if reduce == "mean":
            terms = to.maximum(count() + include_self, 1)
            result = result // terms if kind(x) == "long" else result / terms
    elif reduce in ("amax", "amin"):
        extreme = to.scatter_max if reduce == "amax" else to.scatter_min
        result = scatter(extreme, x if include_self else shape, own)
    else:
        raise TypeError(f"formulas scatter by sum, mean, amax or amin, got {reduce!r}")
    return like(result if include_self else to.where(count() > 0, result, x), sample(x))
