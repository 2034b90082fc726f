"""The calls that a function made, apart from the tensors that it made them on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from .._tensor.trees import mapped
from .numbers import Arithmetic, Axis, SizedFloat, SizedInt, plain

# An axis of a weight or a constant up to this long is a constant too, so that its loop unrolls.
_SHORT = 8


@dataclass(frozen=True)
class Ref:
    """A tensor, by its number."""

    tensor: int


@dataclass(frozen=True)
class Slot:
    """A number, by its position in the record's list."""

    position: int


@dataclass(frozen=True)
class Size:
    """A number that is computed from sizes."""

    origin: Any


class Info(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    order: tuple[int, ...]  # of its axes in memory, from the outermost
    memory: int  # the same for a tensor and its views


@dataclass(frozen=True)
class Call:
    function: Any
    arguments: Any  # the positional ones and the keywords, with no real tensor
    results: tuple[int, ...]
    written: tuple[int, ...]  # tensors
    is_detached: bool
    place: str


@dataclass(frozen=True)
class WrittenBackward:
    """The end of an autograd.Function, whose forward's calls come before it."""

    arguments: Any  # its inputs, the outputs of its forward, and the backward's results
    results: tuple[int, ...]
    saved: tuple[int, ...]  # stand for the results, and these for their gradients, in `calls`
    seeds: tuple[int, ...]
    calls: Sequence[Any]
    place: str
    function: Any = None
    written: tuple[int, ...] = ()
    is_detached: bool = False


def info_of(x: torch.Tensor, memory: int) -> Info:
    """Axes that are 1 long or expanded keep their places."""
    shape, strides = tuple(x.shape), x.stride()
    moved = [axis for axis in range(len(shape)) if shape[axis] > 1 and strides[axis]]
    by_stride = iter(sorted(moved, key=lambda axis: -strides[axis]))
    order = tuple(next(by_stride) if axis in moved else axis for axis in range(len(shape)))
    return Info(shape, x.dtype, order, memory)


def _parts(tree: Any) -> Iterator[Any]:
    if isinstance(tree, (Size, slice, dict, list, tuple)) and not isinstance(tree, Axis):
        for branch in _branches(tree):
            yield from _parts(branch)
    else:
        yield tree


def _branches(tree: Any) -> Sequence[Any]:
    if isinstance(tree, slice):
        return tree.start, tree.stop, tree.step
    return (
        [tree.origin]
        if isinstance(tree, Size)
        else [*tree.items()]
        if isinstance(tree, dict)
        else tree
    )


def slots_in(tree: Any) -> list[int]:
    return [part.position for part in _parts(tree) if isinstance(part, Slot)]


def _text(tree: Any) -> Any:
    """Hashable, and it tells a list from a tuple and 1 from True."""
    if isinstance(tree, (Size, slice, dict, list, tuple)):
        return type(tree), *map(_text, _branches(tree))
    return tree if isinstance(tree, (Ref, Slot)) else repr(tree)


@dataclass
class Record:
    infos: list[Info]
    calls: Sequence[Any]
    inputs: list[int]
    outputs: list[int]
    numbers: list[Any] = field(default_factory=list)
    varying: set[int] = field(default_factory=set)  # the numbers that come from sizes
    short_axes: dict[Axis, int] = field(default_factory=dict)  # of inputs, with their slots

    def drop_unused(self) -> None:
        tensors = {*self.outputs}
        memories = {self.infos[k].memory for k in (*self.outputs, *self.inputs)}

        def used(calls: Sequence[Any]) -> list[Any]:
            kept = []
            for call in reversed(calls):
                is_seen = any(self.infos[k].memory in memories for k in call.written)
                if not (
                    is_seen
                    or tensors.intersection(call.results)
                    or not (call.results or call.written)
                ):
                    continue
                own = {p.tensor for p in _parts(call.arguments) if isinstance(p, (Ref, Axis))}
                tensors.update(own)
                memories.update(self.infos[k].memory for k in own)
                is_nested = isinstance(call, WrittenBackward)
                kept.append(replace(call, calls=used(call.calls)) if is_nested else call)
            return kept[::-1]

        self.calls = used(self.calls)
        self.inputs = [k for k in self.inputs if k in tensors]

    def _slot(self, number: Any) -> Slot:
        if isinstance(number, (SizedInt, SizedFloat)):
            self.varying.add(len(self.numbers))
        self.numbers.append(plain(number))
        return Slot(len(self.numbers) - 1)

    def take_numbers(self, steady: set[int]) -> None:
        """Moves them into the list. The sizes of the `steady` inputs are not likely to change."""

        def in_origin(origin: Any) -> Any:
            if isinstance(origin, Arithmetic):
                return Arithmetic(origin.operation, in_origin(origin.left), in_origin(origin.right))
            return origin if isinstance(origin, Axis) else self._slot(origin)

        def taken(leaf: Any) -> Any:
            if isinstance(leaf, Size):
                return Size(in_origin(leaf.origin))
            is_number = isinstance(leaf, (int, float)) and not isinstance(leaf, bool)
            return self._slot(leaf) if is_number else leaf

        def in_calls(calls: Sequence[Any]) -> list[Any]:
            calls = [replace(call, arguments=mapped(taken, call.arguments)) for call in calls]
            return [
                replace(c, calls=in_calls(c.calls)) if isinstance(c, WrittenBackward) else c
                for c in calls
            ]

        self.calls = in_calls(self.calls)
        for k in self.inputs:
            for axis, size in enumerate(self.infos[k].shape if k in steady else ()):
                if size > 1:
                    self.short_axes[Axis(k, axis)] = self._slot(
                        size if size <= _SHORT else SizedInt(size)
                    ).position

    def structure(self) -> Any:
        """All but the numbers, and the sizes above 1."""

        def of_tensor(k: int) -> Any:
            info = self.infos[k]
            return k, tuple(min(size, 2) for size in info.shape), info.dtype, info.memory

        def of_calls(calls: Sequence[Any]) -> Any:
            return tuple(
                (
                    call.function,
                    _text(call.arguments),
                    *map(of_tensor, call.results),
                    call.is_detached,
                    isinstance(call, WrittenBackward)
                    and (call.saved, call.seeds, of_calls(call.calls)),
                )
                for call in calls
            )

        of_end = lambda ks: tuple((of_tensor(k), self.infos[k].order) for k in ks)
        return of_calls(self.calls), of_end(self.inputs), of_end(self.outputs), (*self.short_axes,)
