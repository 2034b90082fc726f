"""Reductions, and the running ones."""

import math
from collections.abc import Callable
from typing import Any

import torch

from .._formula import language as to
from .._formula.sizes import Size, extent, larger, product, quotient
from .._formula.tensors import Index, element, lazy, sample
from .._formula.values import as_value, operate
from .axes import (
    X,
    axes_of,
    axis_of,
    check,
    check_floating,
    inserted,
    kind,
    replaced,
    split_index,
)
from .dtypes import converted, like
from .pointwise import logaddexp, real
from .rows import Family
from .shapes import reshaped

family = Family("Reductions")
row = family.row

# A running sum adds this many terms, then the totals of such blocks, so long ones stay accurate.
_BLOCK = 64


def reduced(x: X, dim: Any, keepdim: bool, reduce: Callable[[Any, Callable[..., X]], X]) -> X:
    """`reduce(extents, function)` for each index of the other axes."""
    rank = len(x.shape)
    axes = sorted(axes_of(dim, rank))
    kept = [axis for axis in range(rank) if axis not in axes]

    def at(index: Index) -> X:
        fixed = dict(zip(kept, [index[axis] for axis in kept] if keepdim else index))

        def term(*inner: X) -> X:
            places = fixed | dict(zip(axes, inner))
            return element(x, [places[axis] for axis in range(rank)])

        return reduce([extent(x.shape[axis]) for axis in axes] or [1], term)

    shape = [1 if a in axes else size for a, size in enumerate(x.shape) if keepdim or a in kept]
    return lazy(shape, at, x, reduces=True)


def _count(x: X, dim: Any) -> X:
    return product(x.shape[axis] for axis in axes_of(dim, len(x.shape)))


def _as_numbers(x: X, dtype: Any) -> X:
    x = converted(x, dtype)
    return x.long() if kind(x) == "bool" else x


def _as_asked(total: X, dtype: Any) -> X:
    """A total of bools is an integer, unless `dtype=` asks for a bool."""
    return converted(total, dtype) if dtype in (bool, torch.bool) else total


def squared_size(x: X) -> X:
    return x.real * x.real + x.imag * x.imag if kind(x) == "complex" else x * x


@row("sum")
def sum_(x: X, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> X:
    return _as_asked(reduced(_as_numbers(x, dtype), dim, keepdim, to.sum), dtype)


@row()
def mean(x: X, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> X:
    check_floating(x := converted(x, dtype), "mean")
    return sum_(x, dim, keepdim) / _count(x, dim)


@row()
def nansum(x: X, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> X:
    return sum_(to.where(to.isnan(x), 0, x), dim, keepdim, dtype=dtype)


@row()
def nanmean(x: X, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> X:
    return nansum(x, dim, keepdim, dtype=dtype) / sum_(~to.isnan(x), dim, keepdim)


@row()
def prod(x: X, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> X:
    x = _as_numbers(x, dtype)
    for axis in sorted(axes_of(dim, len(x.shape)), reverse=True):
        x = _last(_running(x, axis, lambda before, own: before * own, 1), axis, keepdim)
    return _as_asked(x, dtype)


def _last(running: X, axis: int, keepdim: bool) -> X:
    """Of an empty axis it is the boundary."""
    last = as_value(running.shape[axis] - 1)
    x = lazy(replaced(running.shape, axis, 1), lambda i: running[(*replaced(i, axis, last),)])
    return x if keepdim else x.squeeze(axis)


def _extreme(reduce: Any) -> Callable[..., X]:
    def extreme(x: X, dim: Any = (), keepdim: bool = False) -> X:
        found = reduced(_as_numbers(x, None), dim, keepdim, reduce)
        return found.bool() if kind(x) == "bool" else found

    return extreme


def _position(find: Any) -> Callable[..., X]:
    def flat(sizes: Any, term: Any) -> X:
        return find(product(sizes), lambda k: term(*split_index(k, sizes)))

    return lambda x, dim=None, keepdim=False: reduced(_as_numbers(x, None), dim, keepdim, flat)


amax, amin = row("amax")(_extreme(to.amax)), row("amin")(_extreme(to.amin))
argmax, argmin = row("argmax")(_position(to.argmax)), row("argmin")(_position(to.argmin))


def _picked(x: X, axis: int, places: X) -> X:
    """Like `gather`, for places that are in range."""
    at = lambda index: element(x, replaced(index, axis, element(places, index)))
    return lazy(places.shape, at, x, places) if x.shape else x


def _enter_extreme(name: str, whole: Any, find: Any, of_two: Any) -> None:
    def extreme(x: X, dim: Any = None, keepdim: bool = False, *, other: X = None) -> X:
        other = dim if hasattr(dim, "shape") else other
        if other is not None:
            return of_two(x, other)
        if not x.shape:
            x.sum(dim)  # raises if the formula cannot see the axes
        if dim is None:
            return whole(x)
        places = find(x, dim, keepdim=True)
        found = _picked(x, axis_of(dim, len(x.shape)), places), places
        return getattr(torch.return_types, name)([y if keepdim else y.squeeze(dim) for y in found])

    family.anywhere(name)(extreme)


_enter_extreme("max", amax, argmax, to.maximum)
_enter_extreme("min", amin, argmin, to.minimum)


@row()
def aminmax(x: X, *, dim: Any = None, keepdim: bool = False) -> X:
    return torch.return_types.aminmax([amin(x, dim, keepdim), amax(x, dim, keepdim)])


def _count_true(x: X, dim: Any, keepdim: bool) -> X:
    return x.long() if dim in ((), []) else sum_(x, dim, keepdim)


row("any")(lambda x, dim=None, keepdim=False: _count_true(x.bool(), dim, keepdim) > 0)
row("all")(lambda x, dim=None, keepdim=False: _count_true(~x.bool(), dim, keepdim) == 0)
row("count_nonzero")(lambda x, dim=None: sum_(x != 0, dim))


@row("var_mean")
def var_mean(
    x: X, dim: Any = None, unbiased: Any = None, keepdim: bool = False, *, correction: X = None
) -> X:
    check_floating(x, "a variance")
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    correction = int(unbiased is None or unbiased) if correction is None else correction
    average = mean(x, dim, keepdim=True)
    squares = sum_(squared_size(x - average), dim, keepdim)
    return squares / larger(_count(x, dim) - correction, 0), reshaped(average, squares.shape)


def _root(x: X, power: X = 0.5) -> X:
    """With slope 0 at 0, as PyTorch gives a norm."""
    return to.where(
        x == 0, 0.0, to.sqrt(x) if isinstance(power, float) and power == 0.5 else x**power
    )


@row()
def std_mean(*args: Any, **kwargs: Any) -> X:
    variance, average = var_mean(*args, **kwargs)
    return _root(variance), average


row("var")(lambda *args, **kwargs: var_mean(*args, **kwargs)[0])
row("std")(lambda *args, **kwargs: std_mean(*args, **kwargs)[0])


@row("linalg.vector_norm")
def vector_norm(
    x: X, ord: X = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> X:
    check_floating(x := converted(x, dtype), "a norm")
    if not isinstance(ord, (int, float)):
        raise TypeError("the order of a norm is a Python number: annotate it as to.Static[float]")
    if ord == 2:
        return _root(sum_(squared_size(x), dim, keepdim))
    size = to.abs(x)
    if ord == 0:
        return sum_(like(size != 0, sample(size)), dim, keepdim)
    if math.isinf(ord):
        return (amax if ord > 0 else amin)(size, dim, keepdim)
    if ord == 1:
        return sum_(size, dim, keepdim)
    powers = to.where(size == 0, 0.0 if ord > 0 else math.inf, size**ord)
    return _root(sum_(powers, dim, keepdim), 1 / ord)


@row()
def norm(x: X, p: X = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> X:
    if isinstance(p, str) and p != "fro":
        raise TypeError(f"formulas have no norm {p!r}: it needs singular values")
    return vector_norm(x, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


@row("linalg.norm")
def matrix_or_vector_norm(
    x: X, ord: X = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> X:
    axes = axes_of(dim, len(x.shape))
    if ord is None or (len(axes) == 1 and not isinstance(ord, str)):
        return norm(x, ord, dim, keepdim, dtype)
    check(len(axes) == 2, f"linalg.norm with ord={ord!r} works on one axis or two")
    if isinstance(ord, str):
        return norm(x, ord, dim, keepdim, dtype)
    if abs(ord) not in (1, math.inf):
        raise TypeError(f"formulas have no matrix norm {ord}: it needs singular values")
    inner, outer = axes if abs(ord) == 1 else axes[::-1]
    result = (amax if ord > 0 else amin)(vector_norm(x, 1, inner, True, dtype=dtype), outer, True)
    return result if keepdim else result.squeeze(axes)


row("dist")(lambda x, other, p=2: vector_norm(x - other, p))


@row("logsumexp special.logsumexp")
def logsumexp(x: X, dim: Any, keepdim: bool = False) -> X:
    return reduced(real(x), dim, keepdim, to.logsumexp)


def _below_top(x: X, dim: int, dtype: Any) -> X:
    if dim is None:
        raise TypeError("in a formula, softmax needs its dim")
    check_floating(x := converted(x, dtype), "softmax")
    return x - operate("shift", amax(x, dim, keepdim=True))


@row("softmax special.softmax F.softmax")
def softmax(x: X, dim: Any = None, dtype: Any = None, _stacklevel: int = 0) -> X:
    weights = to.exp(_below_top(x, dim, dtype))
    return weights / sum_(weights, dim, keepdim=True)


@row("log_softmax special.log_softmax F.log_softmax")
def log_softmax(x: X, dim: Any = None, dtype: Any = None, _stacklevel: int = 0) -> X:
    shifted = _below_top(x, dim, dtype)
    return shifted - to.log(sum_(to.exp(shifted), dim, keepdim=True))


row("F.softmin")(lambda x, dim=None, dtype=None, _stacklevel=0: softmax(-x, dim, dtype))


def _running(x: X, axis: int, combine: Callable[[X, X], X], start: X = None) -> X:
    """`combine(the result before, x)` along an axis. With no `start` it begins with x itself."""
    if not x.shape:
        return x

    def step(y: X, *index: X) -> X:
        own = element(x, index)
        combined = combine(y[(*replaced(index, axis, index[axis] - 1),)], own)
        return combined if start is not None else to.where(index[axis] == 0, own, combined)

    outside = like(start or 0, sample(x))
    return to.recurrence([*map(extent, x.shape)], step, boundary=lambda *_: outside)


def _with_shape(x: X, shape: Size) -> X:
    return lazy(shape, lambda index: element(x, index), x, computes=False)


@row()
def cumsum(x: X, dim: int, *, dtype: Any = None) -> X:
    x, axis = _as_numbers(x, dtype), axis_of(dim, len(x.shape))
    add = lambda before, own: before + own
    size = x.shape[axis] if x.shape else 1
    if kind(x) == "long" or (isinstance(size, int) and size <= 2 * _BLOCK):
        return _with_shape(_running(x, axis, add, 0), x.shape)

    def padded(index: Index) -> X:
        place = index[axis] * _BLOCK + index[axis + 1]
        own = element(x, [*index[:axis], place, *index[axis + 2 :]])
        return to.where(place < size, own, 0)

    count = (size + _BLOCK - 1) // _BLOCK
    within = _running(lazy(replaced(x.shape, axis, count, _BLOCK), padded, x), axis + 1, add, 0)
    totals = lambda index: element(within, inserted(index, axis + 1, _BLOCK - 1))
    before = _running(lazy(replaced(x.shape, axis, count), totals), axis, add, 0)

    def at(index: Index) -> X:
        block = as_value(quotient(index[axis], _BLOCK))
        own = element(within, replaced(index, axis, block, index[axis] - _BLOCK * block))
        return before[(*replaced(index, axis, block - 1),)] + own

    return lazy(x.shape, at)


@row()
def cumprod(x: X, dim: int, *, dtype: Any = None) -> X:
    x, axis = _as_numbers(x, dtype), axis_of(dim, len(x.shape))
    return _with_shape(_running(x, axis, lambda before, own: before * own, 1), x.shape)


@row()
def logcumsumexp(x: X, dim: int) -> X:
    check_floating(x, "logcumsumexp")
    return _with_shape(_running(x, axis_of(dim, len(x.shape)), logaddexp), x.shape)


def _enter_running_extreme(name: str, extreme: Any) -> None:
    def running(x: X, dim: int) -> X:
        axis = axis_of(dim, len(x.shape))
        best = _running(to.detach(x), axis, extreme)
        is_best = (x == best) | to.isnan(x)
        own = lambda index: to.where(element(is_best, index), index[axis] if index else 0, 0)
        places = _with_shape(_running(lazy(x.shape, own, x), axis, to.maximum, 0), x.shape)
        return getattr(torch.return_types, name)([_picked(x, axis, places), places])

    row(name)(running)


_enter_running_extreme("cummax", to.maximum)
_enter_running_extreme("cummin", to.minimum)
