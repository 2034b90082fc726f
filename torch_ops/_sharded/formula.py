"""A call of a formula with `sharded=True`: from DTensors to shards, and back."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.loader import _C
from .._core.registry import operators
from .._core.signature import dtype_name
from .._torch.dtensor import ShardedCall
from .geometry import share_of
from .plan import Plan
from .replicas import FromLocal, Layout, to_local

_MOST_PLANS = 256
_WHOLE = -1

Directions = tuple[tuple[int, ...], ...]  # for each named axis of each input


class ShardedFormula:
    def __init__(self, definition: _C.Definition) -> None:
        self._definition = definition
        self._signature = definition.signature
        self._cut = functools.cache(self._cut_for)
        self._plan = functools.lru_cache(_MOST_PLANS)(self._plan_for)

    def _refusal(self, problem: object) -> RuntimeError:
        remedy = "Redistribute its inputs, or leave out sharded=True to have them gathered"
        return RuntimeError(self._definition.located(f"{problem}. {remedy}"))

    def _directions(self, call: ShardedCall, tensors: Sequence[Any]) -> Directions:
        found = []
        for spec, tensor in zip(self._signature.inputs, tensors):
            found.append(own := [_WHOLE] * spec.rank)
            for direction, placement in enumerate(getattr(tensor, "placements", ())):
                is_shard = type(placement) is call.api.Shard
                axis = placement.dim % tensor.dim() - (tensor.dim() - spec.rank) if is_shard else -1
                if axis < 0:
                    continue
                if own[axis] != _WHOLE or call.axes[direction] is not None:
                    raise self._refusal(
                        f"'{spec.name}' is sharded along a named axis by direction {direction} of "
                        "the mesh, so no other direction may shard that axis, nor this one a batch"
                    )
                own[axis] = direction
        return (*map(tuple, found),)

    def _cut_for(self, directions: Directions) -> tuple[_C.Segments, bool]:
        try:
            cut = _C.Segments(self._definition, directions)
        except _C.ShardingRefusal as refusal:
            raise self._refusal(refusal) from None
        return cut, cut.needs_floats

    def _plan_for(self, directions: Directions, mesh: Any, *call: Any) -> Plan:
        inputs, attributes, varies = call
        cut, _ = self._cut(directions)
        return Plan(self._definition, cut, mesh, inputs, [*attributes], varies)

    def __call__(self, call: ShardedCall, arguments: Sequence[Any]) -> list[Any] | None:
        """The outputs, or None if no named axis is sharded."""
        tensors = [x for x, spec in zip(arguments, call.specs) if spec]
        attributes = [x for x, spec in zip(arguments, call.specs) if not spec]
        directions = self._directions(call, tensors)
        named = {direction for own in directions for direction in own} - {_WHOLE}
        if not named:
            return None
        if call.mesh.get_coordinate() is None:
            raise RuntimeError(self._definition.located("this rank is not in its inputs' mesh"))
        if operators[self._definition.name].has_backward:
            raise self._refusal("it has a registered backward, whose halos are not known")
        _, needs_floats = self._cut(directions)
        plan = self._plan(
            directions,
            call.mesh,
            (*(((*map(int, x.shape),), dtype_name(x.dtype)) for x in tensors),),
            (*(_number(x, needs_floats) for x in attributes),),
            (*(x.requires_grad for x in tensors),),
        )
        busy = [d for d, axis in enumerate(call.axes) if d in named or axis is not None]

        def layout(batch: Sequence[int], shape: Sequence[int], axes: dict[int, int]) -> Layout:
            placements = call.placements_of_batch(batch)
            for direction, axis in axes.items():
                placements[direction] = call.api.Shard(len(batch) + axis)
            copies = [direction for direction in busy if placements[direction].is_replicate()]
            whole = torch.Size([*batch, *shape])
            return Layout(call.api.DTensor, call.mesh, (*placements,), whole, copies)

        shards = []
        for x, own, dtype in zip(tensors, directions, plan.dtypes):
            if isinstance(x, call.api.DTensor):
                axes = {direction: k for k, direction in enumerate(own) if direction != _WHOLE}
                batch_rank = x.dim() - len(own)
                x = to_local(x, layout(x.shape[:batch_rank], x.shape[batch_rank:], axes))
            shards.append(x if x.dim() else x.to(getattr(torch, dtype)))
        results = plan.run(shards, _own_batch(call), attributes)
        return [
            FromLocal.apply(shard, layout(call.batch, shape, axes))
            for shard, (shape, axes) in zip(results, plan.outputs)
        ]


def _number(attribute: Any, needs_floats: bool) -> Any:
    """As far as the plan depends on it."""
    if isinstance(attribute, float | Tensor):
        return float(attribute) if needs_floats else 0.0
    return int(attribute)


def _own_batch(call: ShardedCall) -> list[int]:
    batch = [*call.batch]
    for direction, axis in enumerate(call.axes):
        if axis is not None:
            ranks, rank = call.mesh.size(direction), call.mesh.get_local_rank(direction)
            batch[axis] = len(share_of(batch[axis], ranks, rank))
    return batch
