"""Convolutions and pooling: reductions over a window."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._formula import language as to
from .._formula.sizes import (
    Int,
    as_integer,
    as_size,
    at_least,
    at_most,
    common,
    extent,
    is_fixed,
    larger,
    oracle_for,
    product,
    quotient,
    require,
    smaller,
)
from .._formula.tensors import Index, element, lazy, sample, with_rules
from .._formula.values import known, operate
from .axes import (
    X,
    all_of,
    check,
    check_floating,
    flat_index,
    for_each_axis,
    is_within,
    note_shift,
    split_index,
    spread,
)
from .dtypes import like
from .norms import family

row = family.row


@dataclass(frozen=True, eq=False)
class _Window:
    """Along one axis."""

    size: Int  # of the input
    taps: Int
    stride: Int
    padding: Int
    dilation: Int

    def __post_init__(self) -> None:
        for number in (self.taps, self.stride, self.dilation):
            at_least(number, 1)
        at_least(self.padding, 0)

    @property
    def span(self) -> Int:
        return self.dilation * (self.taps - 1) + 1

    def count(self, ceil_mode: bool = False) -> Int:
        room = self.size + 2 * self.padding - self.span
        count = quotient(room + (self.stride - 1) * ceil_mode, self.stride) + 1
        if ceil_mode:  # the last window starts before the input ends
            count = smaller(count, quotient(self.size + self.padding - 1, self.stride) + 1)
        at_least(count, 1)
        return larger(count, 0)

    def source(self, i: Int, tap: Int) -> Int:
        return i * self.stride + tap * self.dilation - self.padding


def _windows(
    x: X, count: int, taps: Any, stride: Any, padding: Any, dilation: Any
) -> list[_Window]:
    check(
        len(x.shape) in (count + 1, count + 2),
        f"expected {count + 1} or {count + 2} axes, got {x!r}",
    )
    named = {"kernel_size": taps, "stride": stride, "padding": padding, "dilation": dilation}
    numbers = [for_each_axis(given, count, name) for name, given in named.items()]
    note_shift(x, 2)
    return [_Window(*own) for own in zip(x.shape[-count:], *numbers)]


def _tap(
    x: X, leading: Index, windows: Sequence[_Window], index: Index, taps: Index, outside: X
) -> X:
    places = [window.source(i, tap) for window, i, tap in zip(windows, index, taps)]
    inside = is_within(places, [window.size for window in windows])
    return to.where(inside, element(x, [*leading, *places]), outside)


def _share(size: Int, groups: Int) -> Int:
    at_least(groups, 1)
    require("divisible", operate("eq", size % groups, 0), size, groups)
    return quotient(size, groups)


def _biased(result: X, bias: X, count: int) -> X:
    if bias is None:
        return result
    check(len(bias.shape) == 1, f"expected one bias for each channel, got {bias!r}")
    common(result.shape[-count - 1], bias.shape[0])
    return result + bias[(..., *[None] * count)]


def _convolve(
    count: int,
    x: X,
    weight: X,
    bias: X = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> X:
    check(len(weight.shape) == count + 2, f"expected a weight of {count + 2} axes, got {weight!r}")
    outputs, inputs, *taps = weight.shape
    taps = [oracle.fixed(k) if (oracle := oracle_for(k)) else k for k in taps]
    is_same = isinstance(padding, str) and padding == "same"
    if isinstance(padding, str):
        check(
            padding in ("same", "valid"), f'padding= is "same", "valid" or sizes, got {padding!r}'
        )
        check(not is_same or all(is_fixed(s, 1) for s in spread([stride])), '"same" needs stride 1')
        spacing = for_each_axis(dilation, count, "dilation")
        padding = [known(d * (k - 1) // 2) if is_same else 0 for d, k in zip(spacing, taps)]
    windows, groups = _windows(x, count, taps, stride, padding, dilation), as_integer(groups)
    common(inputs * groups, x.shape[-count - 1])
    each = _share(outputs, groups)

    def at(index: Index) -> X:
        *batch, channel = index[:-count]
        first = 0 if is_fixed(groups, 1) else quotient(channel, each) * inputs
        term = lambda c, *k: (
            _tap(x, [*batch, first + c], windows, index[-count:], k, 0)
            * element(weight, [channel, c, *k])
        )
        return to.sum([*map(extent, (inputs, *taps))], term)

    sizes = [window.size if is_same else window.count() for window in windows]
    result = lazy([*x.shape[: -count - 1], outputs, *sizes], at, x, weight, reduces=True)
    return _biased(result, bias, count)


def _convolve_transposed(
    count: int,
    x: X,
    weight: X,
    bias: X = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> X:
    check(len(weight.shape) == count + 2, f"expected a weight of {count + 2} axes, got {weight!r}")
    inputs, outputs, *taps = weight.shape
    windows, groups = _windows(x, count, taps, stride, padding, dilation), as_integer(groups)
    common(inputs, x.shape[-count - 1])
    each = _share(inputs, groups)

    def at(index: Index) -> X:
        *batch, channel = index[:-count]
        group = 0 if is_fixed(groups, 1) else quotient(channel, outputs)

        def term(c: X, *k: X) -> X:
            gaps = [i - w.source(0, tap) for w, i, tap in zip(windows, index[-count:], k)]
            places = [quotient(gap, w.stride) for gap, w in zip(gaps, windows)]
            hits = all_of(gap % w.stride == 0 for gap, w in zip(gaps, windows))
            own = element(x, [*batch, group * each + c, *places])
            factor = element(weight, [group * each + c, channel - group * outputs, *k])
            return to.where(hits & is_within(places, x.shape[-count:]), own, 0) * factor

        return to.sum([*map(extent, (each, *taps))], term)

    extra = for_each_axis(output_padding, count, "output_padding")
    sizes = [
        as_size((w.size - 1) * w.stride - 2 * w.padding + w.span + e)
        for w, e in zip(windows, extra)
    ]
    result = lazy([*x.shape[: -count - 1], outputs * groups, *sizes], at, x, weight, reduces=True)
    return _biased(result, bias, count)


def _pooled(x: X, sizes: Sequence[Int], reduce: Callable[[Index, Index], X]) -> X:
    count = len(sizes)
    at = lambda index: reduce(index[:-count], index[-count:])
    return lazy([*x.shape[:-count], *sizes], at, x, reduces=True)


def _pooling_windows(
    x: X, count: int, taps: Any, stride: Any, padding: Any, dilation: Any
) -> list[_Window]:
    check_floating(x, "pooling")
    has_stride = stride is not None and len(spread([stride])) > 0
    windows = _windows(x, count, taps, stride if has_stride else taps, padding, dilation)
    for window in windows:
        at_most(2 * window.padding, window.taps)
    return windows


def _first_maximum(x: X, leading: Index, count: Int, place: Callable[[X], Index]) -> tuple[X, X]:
    """Its value, which alone gets a gradient, and its position in the plane."""
    sizes = x.shape[len(leading) :]
    own = lambda k: to.where(
        is_within(place(k), sizes), element(x, [*leading, *place(k)]), -math.inf
    )
    best = to.argmax(count, own)
    return own(best), flat_index(place(best), sizes)


def _with_indices(x: X, sizes: Sequence[Int], find: Callable[[Index, Index], Any], both: bool) -> X:
    values, places = (_pooled(x, sizes, lambda *at, k=k: find(*at)[k]) for k in (0, 1))  # type: ignore[misc]
    return (values, places) if both else values


def _max_pool(
    count: int,
    x: X,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> X:
    windows = _pooling_windows(x, count, kernel_size, stride, padding, dilation)
    taps = [window.taps for window in windows]

    def find(leading: Index, index: Index) -> tuple[X, X]:
        place = lambda k: [w.source(i, t) for w, i, t in zip(windows, index, split_index(k, taps))]
        return _first_maximum(x, leading, product(taps), place)

    return _with_indices(x, [w.count(ceil_mode) for w in windows], find, return_indices)


def _avg_pool(
    count: int,
    x: X,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> X:
    windows = _pooling_windows(x, count, kernel_size, stride, padding, 1)
    check(not is_fixed(divisor_override, 0), "divisor_override cannot be 0")

    def counted(w: _Window, i: Int) -> Int:
        if count_include_pad and not ceil_mode:
            return w.taps
        margin, start = w.padding * count_include_pad, w.source(i, 0)
        return smaller(start + w.taps, w.size + margin) - larger(start, -margin)

    def average(leading: Index, index: Index) -> X:
        total = to.sum([w.taps for w in windows], lambda *k: _tap(x, leading, windows, index, k, 0))
        has_own = divisor_override is None
        return total / (product(map(counted, windows, index)) if has_own else divisor_override)

    return _pooled(x, [window.count(ceil_mode) for window in windows], average)


def _cells(x: X, count: int, output_size: Any) -> tuple[list[Int], Callable[[Index], list[Any]]]:
    """The sizes of an adaptive pool, and the start and length of the cell at each index."""
    check_floating(x, "pooling")
    check(
        len(x.shape) in (count + 1, count + 2),
        f"expected {count + 1} or {count + 2} axes, got {x!r}",
    )
    old = x.shape[-count:]
    given = list(output_size) if isinstance(output_size, (tuple, list)) else [output_size] * count
    check(len(given) == count, f"output_size is one number or {count}, got {output_size}")
    new = [size if own is None else as_size(own) for size, own in zip(old, given)]

    def cell(i: Int, size: Int, parts: Int) -> tuple[Int, Int]:
        if is_fixed(parts, 1):
            return 0, size
        start = quotient(i * size, parts)
        return start, quotient((i + 1) * size + parts - 1, parts) - start

    return new, lambda index: list(map(cell, index, old, new))


def adaptive_avg_pool(count: int, x: X, output_size: Any) -> X:
    sizes, cells = _cells(x, count, output_size)

    def average(leading: Index, index: Index) -> X:
        ranges = [to.range(start, start + length) for start, length in cells(index)]
        return to.mean(ranges, lambda *k: element(x, [*leading, *k]))

    return _pooled(x, sizes, average)


def _adaptive_max_pool(count: int, x: X, output_size: Any, return_indices: bool = False) -> X:
    sizes, cells = _cells(x, count, output_size)

    def find(leading: Index, index: Index) -> tuple[X, X]:
        starts, lengths = zip(*cells(index))
        place = lambda k: [start + i for start, i in zip(starts, split_index(k, lengths))]
        return _first_maximum(x, leading, product(lengths), place)

    return _with_indices(x, sizes, find, return_indices)


def _enter(count: int) -> None:
    def enter(spellings: str, function: Callable[..., X], **fixed: Any) -> None:
        row(spellings.replace("N", f"{count}d"))(
            lambda *args, **kwargs: function(count, *args, **{**kwargs, **fixed})
        )

    enter("F.convN", _convolve)
    enter("F.conv_transposeN", _convolve_transposed)
    enter("F.avg_poolN", _avg_pool)
    enter("F.max_poolN torch.max_poolN", _max_pool)
    enter("F.max_poolN_with_indices", _max_pool, return_indices=True)
    enter("F.adaptive_avg_poolN", adaptive_avg_pool)
    enter("F.adaptive_max_poolN", _adaptive_max_pool)
    enter("F.adaptive_max_poolN_with_indices", _adaptive_max_pool, return_indices=True)


for _count in (1, 2, 3):
    _enter(_count)


@row("F.unfold")
def patches(x: X, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> X:
    windows = _windows(x, 2, kernel_size, stride, padding, dilation)
    taps, counts = [w.taps for w in windows], [w.count() for w in windows]
    at = lambda index: _tap(x, index[:-4], windows, index[-2:], index[-4:-2], False)
    return lazy([*x.shape[:-2], *taps, *counts], at, x).flatten(-2).flatten(-4, -2)


@row("F.fold")
def fold(
    x: X, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> X:
    sizes = [*map(as_size, for_each_axis(output_size, 2, "output_size"))]
    check(len(x.shape) in (2, 3), f"fold takes 2 or 3 axes, got {x!r}")
    image = lazy([*x.shape[:-1], *sizes], lambda _: 0)
    windows = _windows(image, 2, kernel_size, stride, padding, dilation)
    taps, counts = [w.taps for w in windows], [w.count() for w in windows]
    x = x.unflatten(-1, counts).unflatten(-3, [-1, *taps])

    def place(*index: X) -> Any:
        places = (w.source(i, tap) for w, i, tap in zip(windows, index[-2:], index[-4:-2]))
        return [*index[:-4], *places], element(x, index)

    shape = [*map(extent, x.shape[:-4]), *sizes]
    total = to.scatter_add(shape, [*map(extent, x.shape)], place, boundary="zeros")
    return like(with_rules(total, [None] * len(shape)), sample(x))
