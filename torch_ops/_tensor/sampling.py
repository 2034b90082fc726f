"""Resizing, and sampling between pixels."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from .._formula import language as to
from .._formula.sizes import Int, as_size, at_least, common, larger, quotient, smaller
from .._formula.tensors import Index, element, lazy
from .._formula.values import as_value, operate
from .axes import X, check, check_floating, is_within, note_shift, replaced, spread
from .convolutions import adaptive_avg_pool
from .joining import stack
from .makers import linspace, meshgrid
from .norms import family

row = family.row

Taps = list[tuple[Int, X]]  # along one axis: indices and their weights

_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}


def _linear_taps(position: X) -> Taps:
    left = to.floor(position)
    return [(left.long(), 1 - (position - left)), (left.long() + 1, position - left)]


def _cubic_taps(position: X) -> Taps:
    """Keys' kernel, with PyTorch's a = -0.75."""
    left, a = to.floor(position), -0.75
    near = lambda d: ((a + 2) * d - (a + 3)) * d * d + 1
    far = lambda d: ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    t = position - left
    weights = far(t + 1), near(t), near(1 - t), far(2 - t)
    return [(left.long() + k - 1, weight) for k, weight in enumerate(weights)]


def _blended(taps: Sequence[Taps], read: Callable[[Index], X]) -> X:
    if not taps:
        return read([])
    rest = lambda i: _blended(taps[1:], lambda others: read([i, *others]))
    first, *others = (rest(i) if weight is None else rest(i) * weight for i, weight in taps[0])
    return sum(others, first)


def _scaled_size(size: Int, factor: Any) -> Int:
    if not isinstance(factor, (int, float)):
        raise TypeError("scale_factor is a Python number: annotate it as to.Static[float]")
    if isinstance(size, int):
        return math.floor(size * factor)
    ratio = Fraction(factor).limit_denominator(1000)
    if float(ratio) != factor:
        raise TypeError(f"scale_factor={factor} is no simple fraction: give size=")
    return quotient(size * ratio.numerator, ratio.denominator)


def _smoothly_resized(
    x: X, axis: int, after: Int, factor: Any, mode: str, align_corners: bool
) -> X:
    """Along one axis, with a kernel that widens as the image shrinks."""
    before = x.shape[axis]
    if align_corners:
        step = to.where(
            operate("gt", after, 1), operate("div", before - 1, larger(after - 1, 1)), 0.0
        )
    else:
        step = operate("div", before, after) if factor is None else as_value(1 / factor)
    width = to.maximum(step, 1.0)
    reach = width * (1 if mode == "bilinear" else 2)

    def at(index: Index) -> X:
        centre = step * (index[axis] + 0.5)
        first = to.maximum((centre - reach + 0.5).long(), 0)
        window = to.range(first, to.minimum((centre + reach + 0.5).long(), before))

        def weight(k: X) -> X:
            d = to.abs((k - centre + 0.5) / width)
            if mode == "bilinear":
                return to.maximum(1 - d, 0.0)
            far = to.where(d < 2, ((-0.5 * d + 2.5) * d - 4) * d + 2, 0.0)
            return to.where(d < 1, (1.5 * d - 2.5) * d * d + 1, far)

        total = to.sum(window, lambda k: weight(k) * element(x, replaced(index, axis, k)))
        return total / to.sum(window, weight)

    note_shift(x, 2)
    return lazy(replaced(x.shape, axis, after), at, x, reduces=True)


@row("F.interpolate")
def interpolate(
    x: X,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> X:
    check(not antialias or mode in ("bilinear", "bicubic"), f"the mode {mode!r} has no antialias")
    old, count = x.shape[2:], len(x.shape) - 2
    check(
        1 <= count <= 3, f"interpolate needs named axes for the batch and the channels, got {x!r}"
    )
    check((size is None) != (scale_factor is None), "give interpolate either size or scale_factor")
    check(
        mode in ("nearest", "nearest-exact", "area") or _RANKS.get(mode) == count,
        f"the mode {mode!r} does not suit {x!r}",
    )
    check(align_corners is None or mode in _RANKS, f"the mode {mode!r} takes no align_corners")
    given = size if scale_factor is None else scale_factor
    given = spread([given]) if isinstance(given, (tuple, list)) else [given] * count
    check(len(given) == count, f"expected {count} sizes or factors, got {given}")
    new = [*map(as_size, given)] if scale_factor is None else [*map(_scaled_size, old, given)]
    for length in (*old, *new):
        at_least(length, 1)
    if mode == "area":
        return adaptive_avg_pool(count, x, new)
    factors = given if scale_factor is not None and not recompute_scale_factor else [None] * count

    if antialias:
        for axis in (3, 2):
            x = _smoothly_resized(
                x, axis, new[axis - 2], factors[axis - 2], mode, bool(align_corners)
            )
        return x

    def taps(i: Int, before: Int, after: Int, factor: float | None) -> Taps:
        i = as_value(i)
        step = operate("div", before, after) if factor is None else 1 / factor
        if mode not in _RANKS:
            if factor is not None and factor == int(factor):
                return [(i // int(factor), None)]
            # PyTorch finds the nearest pixel in float32, whatever the dtype.
            single = lambda value: operate("to_float32", value)
            place = single((i + 0.5 * (mode == "nearest-exact")) * single(step))
            return [(smaller(to.floor(place).long(), before - 1), None)]
        if align_corners:
            position = i * operate("div", before - 1, larger(after - 1, 1))
        else:
            position = (i + 0.5) * step - 0.5
        found = _cubic_taps(position) if mode == "bicubic" else _linear_taps(position.clamp_min(0))
        return [(operate("replicate", place, before), weight) for place, weight in found]

    def at(index: Index) -> X:
        all_taps = [*map(taps, index[2:], old, new, factors)]
        return _blended(all_taps, lambda places: element(x, [*index[:2], *places]))

    note_shift(x, 2)
    return lazy([*x.shape[:2], *new], at, x)


def _inside(position: X, size: Int, padding_mode: str, align_corners: bool) -> X:
    """Where the padding takes a position. At the border itself the slope is 0."""
    if padding_mode == "reflection":
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        phase = to.where(position < low, low - position, position - low) % (2 * larger(span, 1))
        position = to.where(phase < span, phase, 2 * span - phase) + low
    if padding_mode == "zeros":
        return position
    return to.where(position <= 0, 0.0, to.where(position >= size - 1, size - 1, position))


@row("F.grid_sample")
def grid_sample(
    x: X, grid: X, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: Any = None
) -> X:
    check_floating(grid, "grid_sample")
    sizes, align_corners = x.shape[2:], bool(align_corners)
    check(len(sizes) in (2, 3) and len(grid.shape) == len(x.shape), f"{grid!r} does not suit {x!r}")
    check(
        mode in ("bilinear", "nearest") or (mode, len(sizes)) == ("bicubic", 2),
        f"the mode {mode!r} does not suit {x!r}",
    )
    check(
        padding_mode in ("zeros", "border", "reflection"), f"there is no padding {padding_mode!r}"
    )
    common(len(sizes), grid.shape[-1])

    def taps(coordinate: X, size: Int) -> Taps:
        half = (coordinate + 1) / 2
        position = half * (size - 1) if align_corners else half * size - 0.5
        pad = lambda place: _inside(place, size, padding_mode, align_corners)
        if mode == "bicubic":
            return [(pad(place).long(), weight) for place, weight in _cubic_taps(position)]
        return (
            _linear_taps(pad(position))
            if mode == "bilinear"
            else [(to.round(pad(position)).long(), None)]
        )

    def at(index: Index) -> X:
        n, c, *point = index
        coordinates = [element(grid, [n, *point, k]) for k in reversed(range(len(sizes)))]
        read = lambda places: to.where(is_within(places, sizes), element(x, [n, c, *places]), 0)
        return _blended([*map(taps, coordinates, sizes)], read)

    note_shift(x, 2)
    return lazy([common(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1]], at, x, grid)


@row("F.affine_grid")
def affine_grid(theta: X, size: Sequence[Any], align_corners: Any = None) -> X:
    count = len(size) - 2
    check(count in (2, 3) and len(theta.shape) == 3, f"{theta!r} does not suit the size {size}")
    for wanted, own in zip((size[0], count, count + 1), theta.shape):
        common(wanted, own)
    end = lambda n: to.where(n > 1, 1.0 if align_corners else 1 - 1 / as_value(n), 0.0)
    lines = meshgrid([linspace(-end(n), end(n), n) for n in size[2:]], indexing="ij")[::-1]
    points = stack([*lines, lines[0].new_ones(lines[0].shape)], -1)
    return (theta[(slice(None), *[None] * count)] * points.unsqueeze(-2)).sum(-1)
