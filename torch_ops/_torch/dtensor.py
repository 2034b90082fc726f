"""Operators on DTensors: batch axes stay sharded, and named ones only with `sharded=True`."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from .._core.loader import _C
from .._core.registry import operators, record_of
from .callbacks import Results
from .collectives import let_workers_finish_at_exit

_MODULE = "torch.distributed.tensor"  # slow to import; without it there can be no DTensor


def tracking_writes(shard: torch.Tensor, whole: Any) -> torch.Tensor:
    """A write to a DTensor counts only on it, so autograd would miss that a saved shard changed."""
    alias = shard.detach()
    _C.share_version(alias, whole)
    return alias


class _TrackingWrites(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: torch.Tensor, wholes: list[Any]) -> torch.Tensor:
        return tracking_writes(shard, *wholes)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


class ShardedCall:
    def __init__(self, definition: _C.Definition, arguments: list[Any], mesh: Any) -> None:
        self.api: Any = sys.modules[_MODULE]
        self.signature = signature = definition.signature
        self.mesh = mesh
        self.specs = [
            signature.inputs[p.index] if p.is_tensor else None for p in signature.parameters
        ]
        # Batch elements are independent only if no output sums over them.
        splits = signature.shapes is not None and all(out.batched for out in signature.outputs)
        self.batched = [
            (tensor, tensor.shape[: tensor.dim() - spec.rank])
            for spec, tensor in zip(self.specs, arguments)
            if splits and spec and spec.batched and isinstance(tensor, self.api.DTensor)
        ]
        self.batch = torch.broadcast_shapes(*(batch for _, batch in self.batched))
        self.axes = [self._sharded_axis(direction) for direction in range(mesh.ndim)]

    def _sharded_axis(self, direction: int) -> int | None:
        """The batch axis, counted from the end, to split along one direction of the mesh."""
        for tensor, batch in self.batched:
            placement = tensor.placements[direction]
            splits_batch = type(placement) is self.api.Shard and placement.dim < len(batch)
            if splits_batch and batch[placement.dim] > 1:
                return int(placement.dim - len(batch))
        return None

    def placements_of_batch(self, batch: Sequence[int]) -> list[Any]:
        """For a tensor with those batch axes. One that it broadcasts along is not split."""
        own_axes = [-1 if axis is None else len(batch) + axis for axis in self.axes]
        spans = lambda axis: axis >= 0 and batch[axis] > 1
        return [self.api.Shard(axis) if spans(axis) else self.api.Replicate() for axis in own_axes]

    def local(self, tensor: Any, spec: Any) -> Any:
        if not isinstance(tensor, self.api.DTensor):
            return tensor
        batch = tensor.shape[: tensor.dim() - spec.rank] if spec.batched else ()
        values = self.placements_of_batch(batch)
        # Each rank holds only its own batch elements' part of a shared tensor's gradient.
        gradients = [
            value if value.is_shard() or axis is None else self.api.Partial()
            for value, axis in zip(values, self.axes)
        ]
        shard = tensor.redistribute(self.mesh, values).to_local(grad_placements=gradients)
        is_copy = any(
            not old.is_replicate() and old != new for old, new in zip(tensor.placements, values)
        )
        if is_copy or not torch.is_grad_enabled():
            return shard
        return _TrackingWrites.apply(shard, [tensor])  # in a list, it gets no gradient

    def whole(self, shard: torch.Tensor) -> Any:
        rank = len(self.batch)
        placements = [
            self.api.Replicate() if axis is None else self.api.Shard(rank + axis)
            for axis in self.axes
        ]
        shape = torch.Size([*self.batch, *shard.shape[rank:]])
        strides = torch._prims_common.make_contiguous_strides_for(shape)
        whole = self.api.DTensor.from_local(
            shard.contiguous(), self.mesh, placements, shape=shape, stride=strides
        )
        _C.share_version(whole, shard)  # a backward may have saved it
        return whole


def is_dtensor(thing: object) -> bool:
    return isinstance(thing, getattr(sys.modules.get(_MODULE), "DTensor", ()))


def replicated(tensor: torch.Tensor, like: Any) -> Any:
    """A DTensor of what every rank has made for itself."""
    return type(like).from_local(tensor, like.device_mesh)


def _check(definition: _C.Definition, tensors: list[Any], distributed: list[Any]) -> None:
    if any(spec.mutated for spec in definition.signature.inputs):
        problem = "it writes in place, which is not served for DTensors; call it on .to_local()"
    elif any(tensor.device_mesh != distributed[0].device_mesh for tensor in distributed):
        problem = "its DTensors are on different meshes; redistribute them to one"
    elif any(
        (tensor.dim() > 0 or tensor.requires_grad) and not any(tensor is d for d in distributed)
        for tensor in tensors
    ):
        problem = "it got both DTensors and ordinary tensors; use distribute_tensor on those too"
    else:
        return
    raise RuntimeError(definition.located(problem))


def call_on_shards(definition: _C.Definition, arguments: list[Any]) -> Results | None:
    """The outputs, or None if no argument is a DTensor."""
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    distributed = [*filter(is_dtensor, tensors)]
    if not distributed:
        return None
    _check(definition, tensors, distributed)
    let_workers_finish_at_exit()
    call = ShardedCall(definition, arguments, distributed[0].device_mesh)
    on_shards = record_of(definition).on_shards
    if on_shards is not None and (outputs := on_shards(call, arguments)) is not None:
        return [[output] for output in outputs]
    shards = [
        tree_map(lambda tensor, spec=spec: call.local(tensor, spec), argument)
        for spec, argument in zip(call.specs, arguments)
    ]
    result = tree_map(call.whole, operators[definition.name].op(*shards))
    outputs = result if isinstance(result, tuple) else [result]
    return [output if isinstance(output, list) else [output] for output in outputs]
