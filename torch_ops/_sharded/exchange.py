"""Fetches halos along one direction of the mesh, and sends their gradients back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._torch.collectives import all_to_all
from .geometry import Run


@dataclass(frozen=True)
class Halo:
    source: int  # the position of its tensor among those that are exchanged
    axis: int  # from the end
    width: int
    runs: Sequence[Run]  # those that this rank sends or receives


@dataclass(frozen=True)
class Route:
    mesh: Any
    direction: int
    halos: Sequence[Halo]
    is_local: bool  # no rank needs another's rows

    def _parts(self, tensors: Sequence[Tensor], of_halos: bool) -> list[list[Tensor]]:
        """For each rank, the rows of the shards or of the halos that are to do with it."""
        own = self.mesh.get_local_rank(self.direction)
        parts: list[list[Tensor]] = [[] for _ in range(self.mesh.size(self.direction))]
        for k, halo in enumerate(self.halos):
            for run in halo.runs:
                if of_halos and run.receiver == own:
                    parts[run.sender].append(tensors[k].narrow(halo.axis, run.target, run.length))
                elif not of_halos and run.sender == own:
                    rows = tensors[halo.source].narrow(halo.axis, run.source, run.length)
                    parts[run.receiver].append(rows)
        return parts

    def move(self, shards: Sequence[Tensor], halos: Sequence[Tensor], is_back: bool) -> None:
        """Fills the halos, or on the way back adds them to the shards. It takes one message."""
        sent, taken = self._parts(shards, False), self._parts(halos, True)
        if is_back:
            sent, taken = taken, sent
        rows = [part.flatten() for parts in sent for part in parts]
        flat = torch.cat(rows) if rows else shards[0].new_empty(0)
        if not self.is_local:
            counts = [[sum(map(Tensor.numel, parts)) for parts in side] for side in (taken, sent)]
            flat = all_to_all(flat, counts[0], counts[1], self.mesh.get_group(self.direction))
        places = [part for parts in taken for part in parts]
        for place, part in zip(places, flat.split([math.prod(x.shape) for x in places])):
            (place.add_ if is_back else place.copy_)(part.view(place.shape))


class Fetch(torch.autograd.Function):
    """Gives the shards again, and then their halos. With the shards as results, the halos'
    gradients can be added to the edges of theirs, and need no tensor of that size."""

    @staticmethod
    def forward(ctx: Any, route: Route, owns_gradients: bool, *shards: Tensor) -> Any:
        ctx.route, ctx.owns_gradients, ctx.count = route, owns_gradients, len(shards)
        halos = []
        for halo in route.halos:
            shape = [*shards[halo.source].shape]
            shape[halo.axis] = halo.width
            halos.append(shards[halo.source].new_empty(shape))
        route.move(shards, halos, is_back=False)
        return *(shard.detach() for shard in shards), *halos

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if torch.is_grad_enabled() or not ctx.owns_gradients:
            return None, None, *_Return.apply(ctx.route, ctx.count, *gradients)
        ctx.route.move(gradients[: ctx.count], gradients[ctx.count :], is_back=True)
        return None, None, *gradients[: ctx.count]


class _Return(torch.autograd.Function):
    """The transpose of `Fetch`, for higher derivatives."""

    @staticmethod
    def forward(ctx: Any, route: Route, count: int, *gradients: Tensor) -> Any:
        ctx.route = route
        sums = [shard.clone(memory_format=torch.contiguous_format) for shard in gradients[:count]]
        route.move(sums, gradients[count:], is_back=True)
        return (*sums,)

    @staticmethod
    def backward(ctx: Any, *shards: Tensor) -> Any:
        return None, None, *Fetch.apply(ctx.route, False, *shards)
