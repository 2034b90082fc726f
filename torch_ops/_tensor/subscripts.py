"""`x[key]` and `x[key] = value`."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._formula import language as to
from .._formula.aliases import frozen, snapshot, view_of
from .._formula.context import current_trace
from .._formula.sizes import (
    Int,
    as_integer,
    at_least,
    checked,
    from_start,
    is_less,
    larger,
    quotient,
    smaller,
)
from .._formula.tensors import Index, Tensor, element, lazy, rules_in, sample
from .._formula.values import NO_AXIS, Traced, as_value, known, operate
from .axes import (
    X,
    all_of,
    broadcast_element,
    broadcast_shapes,
    check,
    expanded,
    kind,
    note_shift,
)
from .dtypes import like, rounded_like
from .rows import Family
from .scatters import scattered
from .trees import leaves, mapped
from .writes import overwrite

family = Family("Indexing")

_MASK = (
    "the size of x[mask] depends on data: use torch.where(mask, x, 0), or assign one value, as in "
    "x[mask] = 0"
)


@dataclass(frozen=True, eq=False)
class Slice:
    """`length` elements of an axis, all in range."""

    start: Int
    length: Int
    step: Int = 1
    is_whole: bool = False

    def source(self, i: Int) -> Int:
        return i if self.is_whole else self.start + self.step * i


def _from_start(end: Int, size: Int) -> Int:
    is_negative = is_less(end, 0)
    if isinstance(is_negative, bool):
        return larger(end + size, 0) if is_negative else end
    return to.where(is_negative, larger(end + size, 0), end)


def _slice_of(given: slice, size: Int) -> Slice:
    start, stop, step = (
        None if part is None else as_integer(part) for part in (given.start, given.stop, given.step)
    )
    start, step = 0 if start is None else start, 1 if step is None else step
    check(not isinstance(step, int) or step > 0, "a slice's step is positive: reverse with flip")
    at_least(step, 1)
    is_plain = isinstance(start, int) and isinstance(stop, int | None) and isinstance(step, int)
    if is_plain and isinstance(size, int):
        taken = range(size)[start:stop:step]
        return Slice(taken.start, len(taken), step, len(taken) == size)
    if is_plain and (start, stop, step) == (0, None, 1):
        return Slice(0, size, 1, True)
    if is_plain and not current_trace().sizes and stop == (None if start == -1 else start + 1):
        # A size that is 1 in every call can broadcast, as in `x - x[:1]`.
        at_least(size, max(start + 1, -start))
        return Slice(start if start >= 0 else size + start, 1)
    first = _from_start(start, size)
    if stop is None or (isinstance(stop, int) and stop < 0):
        last = size + (stop or 0)
    else:
        last = smaller(_from_start(stop, size), size)
    return Slice(first, larger(quotient(last - first + step - 1, step), 0), step)


def _listed(items: Any, size: Int, rule: Any) -> X:
    if any(isinstance(item, (bool, np.bool_)) for item in leaves(items)):
        raise TypeError(_MASK)
    if not [*leaves(items)]:
        return lazy([0], lambda _: 0)
    return to.table(mapped(lambda item: _counted(item, size, rule), items))


def _counted(index: Any, size: Int, rule: Any) -> Int:
    """A Python int counts from the end if it is negative."""
    if not isinstance(index, numbers.Integral):
        as_integer(index)
        return from_start(index, size) if current_trace().is_eager and rule is None else index
    if index < 0 and rule is not None and rule != "circular":
        raise TypeError(
            f"this axis has a boundary, so index {index} could read that or count from the end: "
            f"write n - {-index} for the end, with n from .shape"
        )
    return int(index) if rule is not None else checked(int(index), size)


class Subscript:
    """A key, with one pick for each axis of the tensor: a Slice, an integer or a tensor."""

    def __init__(self, x: X, key: Any, rules: Sequence[Any]) -> None:
        items = [item.tolist() if isinstance(item, np.ndarray) else item for item in _items(key)]
        count = sum(item is not None and item is not ... for item in items)
        if count > len(x.shape):
            if not x.shape:
                raise TypeError(NO_AXIS)
            raise IndexError(f"{x!r} has {len(x.shape)} named axes, got {count} indices")
        ellipses = [k for k, item in enumerate(items) if item is ...]
        check(len(ellipses) <= 1, "a subscript has at most one `...`")
        rest = ellipses[0] if ellipses else len(items)
        items[rest : rest + 1] = [slice(None)] * (len(x.shape) - count)
        self.picks: list[Any] = []
        self.axes: list[int | None] = []  # of the result: that of a Slice, or None for a new one
        places = []  # among those, of each tensor
        for item in items:
            axis = len(self.picks)
            if item is None:
                self.axes.append(None)
                continue
            self.picks.append(_pick_of(item, x.shape[axis], rules[axis]))
            if isinstance(self.picks[-1], Slice):
                self.axes.append(axis)
            elif isinstance(self.picks[-1], Tensor):
                places.append(len(self.axes))
        self.tensors = [pick for pick in self.picks if isinstance(pick, Tensor)]
        self.together = broadcast_shapes(*(pick.shape for pick in self.tensors))
        # The tensors' axes come first if slices separate them.
        self.place = places[0] if len({*places}) == 1 else 0
        self.shape = [1 if axis is None else self.picks[axis].length for axis in self.axes]
        self.shape[self.place : self.place] = self.together

    def source(self, index: Index) -> list[Int]:
        end = self.place + len(self.together)
        sliced = dict(zip(self.axes, [*index[: self.place], *index[end:]]))
        return [
            pick.source(sliced[axis])
            if isinstance(pick, Slice)
            else broadcast_element(pick, index[self.place : end])
            for axis, pick in enumerate(self.picks)
        ]


def _items(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]


def _pick_of(item: Any, size: Int, rule: Any) -> Any:
    if isinstance(item, Slice):
        return item
    if isinstance(item, slice):
        return _slice_of(item, size)
    if isinstance(item, (list, tuple, range)):
        return _listed(list(item), size, rule)
    if isinstance(item, bool) or (isinstance(item, Traced) and kind(item) == "bool"):
        raise TypeError(_MASK)
    if isinstance(item, Tensor):
        as_integer(sample(item))
        return from_start(item, size) if current_trace().is_eager and rule is None else item
    return _counted(item, size, rule)


def _read(x: X, key: Any) -> X:
    rules = rules_in(x)
    subscript = Subscript(x, key, rules)
    picks = subscript.picks
    taken = [axis for axis, pick in enumerate(picks) if not isinstance(pick, Slice)]
    is_whole = lambda axis: axis is not None and picks[axis].is_whole
    if subscript.tensors or any(not is_whole(axis) for axis in subscript.axes if axis is not None):
        note_shift(x)
    follow = lambda index: x._content().read([*map(as_value, subscript.source(index))])

    def at(index: Index) -> X:
        if any(rules[axis] is not None for axis in taken):
            return follow(index)
        source = subscript.source(index)
        for axis in taken:
            source[axis] = checked(as_value(source[axis]), x.shape[axis])
        return element(x, source)

    kept = [rules[axis] if is_whole(axis) else None for axis in subscript.axes]  # type: ignore[index]
    kept[subscript.place : subscript.place] = [None] * len(subscript.together)
    result = lazy(subscript.shape, at, x, *subscript.tensors, computes=False, rules=kept)
    if result.shape and not subscript.tensors and all(map(is_whole, subscript.axes)):
        result._content().follow = follow
    return result


def _fitted(value: X, shape: Sequence[Int], x: X) -> X:
    if callable(value):
        value = to.stage(shape, value)
    while isinstance(value, Tensor) and len(value.shape) > len(shape):
        check(known(value.shape[0] == 1) is True, f"{value!r} has too many axes for {list(shape)}")
        value = value.squeeze(0)
    return rounded_like(expanded(value, shape), sample(x))


def _written(x: X, key: Any, value: X) -> X:
    """A copy of `x`, with `value` at `key`. A write has no boundary."""
    items = _items(key)
    masks = [k for k, item in enumerate(items) if isinstance(item, Traced) and kind(item) == "bool"]
    if masks:
        return _masked(x, items, masks[0], value)
    subscript = Subscript(x, key, [None] * len(x.shape))
    value = _fitted(value, subscript.shape, x)
    if subscript.tensors:
        return scattered(x, value, subscript.source, "replace")

    def at(index: Index) -> X:
        conditions, places = [], {}
        for axis, (pick, i) in enumerate(zip(subscript.picks, index)):
            if not isinstance(pick, Slice):
                conditions.append(i == checked(as_value(pick), x.shape[axis]))
            elif pick.is_whole:
                places[axis] = i
            else:
                places[axis] = quotient(i - pick.start, pick.step)
                conditions.append(operate("in_range", places[axis], pick.length))
                conditions.append(
                    operate("eq", pick.source(places[axis]), i)
                    if known(pick.step == 1) is not True
                    else True
                )
        new = element(value, [0 if axis is None else places[axis] for axis in subscript.axes])
        return to.where(all_of(conditions), new, element(x, index)) if conditions else new

    return lazy(x.shape, at, x, value)


def _masked(x: X, items: list[Any], position: int, value: X) -> X:
    mask, before, after = items[position], items[:position], items[position + 1 :]
    is_all = lambda item: item is ... or (isinstance(item, slice) and item == slice(None))
    if not all(map(is_all, before + after)) or (isinstance(value, Tensor) and value.shape):
        raise TypeError(_MASK)
    trailing = len(x.shape) - position - len(mask.shape)
    trailing = len(after) if any(item is ... for item in before) else trailing
    return to.where(expanded(mask[(..., *[None] * trailing)], x.shape), like(value, sample(x)), x)


def subscripted(x: X, key: Any) -> X:
    """A view, unless the key holds a tensor or a list."""
    if any(isinstance(item, (Tensor, list, tuple, range, np.ndarray)) for item in _items(key)):
        return _read(frozen(x), key)
    return view_of(x, lambda base: _read(base, key), lambda base, new: _written(base, key, new))


@family.row(".__getitem__", needs_axes=False, aliases=True)
def get(x: X, key: Any) -> X:
    if (
        not x.shape
        and current_trace().setting.is_pointwise
        and any(k is not ... for k in _items(key))
    ):
        raise TypeError(NO_AXIS)
    return subscripted(x, key)


@family.row(".__setitem__", needs_axes=False, writes=True)
def set_(x: X, key: Any, value: X) -> None:
    with torch.enable_grad():
        new = _written(frozen(x), *mapped(snapshot, (key, value)))
    overwrite(x, new)
