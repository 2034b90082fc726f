"""Values of which each rank along a direction has a copy: totals, and replicated tensors.

The gradient of such a value is the sum of those of its copies. Each function here has another as
its exact transpose, so that holds at every order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.loader import _C
from .._torch.collectives import all_gather, all_sum
from .._torch.dtensor import tracking_writes


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, mesh: Any, directions: Sequence[int]) -> Tensor:
        ctx.ranks = mesh, directions
        total = part.to(torch.float32) if part.is_floating_point() and part.itemsize < 4 else part
        for direction in directions:
            total = all_sum(total, mesh.get_group(direction))
        return total.to(part.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return Sum.apply(gradient, *ctx.ranks), None, None


class Extreme(torch.autograd.Function):
    """Terms that tie share the gradient equally, on whichever ranks they are."""

    @staticmethod
    def forward(
        ctx: Any, part: Tensor, ties: Tensor | None, sign: int, mesh: Any, directions: Sequence[int]
    ) -> Tensor:
        best = part
        for direction in directions:  # a reduction by the back end may drop a NaN
            best = (Tensor.amax if sign > 0 else Tensor.amin)(
                all_gather(best, mesh.get_group(direction)), 0
            )
        if ties is not None and ctx.needs_input_grad[0]:
            own = (ties * (part == best)).to(part.dtype)
            ctx.share = own / Sum.apply(own, mesh, directions)
        ctx.ranks = mesh, directions
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return Sum.apply(gradient, *ctx.ranks) * ctx.share, None, None, None, None


@dataclass(frozen=True)
class Layout:
    """Of a DTensor."""

    kind: Any
    mesh: Any
    placements: tuple[Any, ...]
    shape: torch.Size
    copies: Sequence[int]  # the directions along which it is replicated, and the work is not


class ToLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: Any, layout: Layout) -> Tensor:
        ctx.layout = layout
        shard: Tensor = whole.to_local()
        return shard if torch.is_inference_mode_enabled() else tracking_writes(shard, whole)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if ctx.layout.copies:
            gradient = Sum.apply(gradient, ctx.layout.mesh, ctx.layout.copies)
        return FromLocal.apply(gradient, ctx.layout), None


def to_local(whole: Any, layout: Layout) -> Tensor:
    if whole.placements != layout.placements:
        whole = whole.redistribute(layout.mesh, layout.placements)
    return ToLocal.apply(whole, layout)  # type: ignore[no-any-return]


class FromLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: Tensor, layout: Layout) -> Any:
        ctx.layout = layout
        strides = torch._prims_common.make_contiguous_strides_for(layout.shape)
        whole = layout.kind.from_local(
            shard.contiguous(), layout.mesh, layout.placements, shape=layout.shape, stride=strides
        )
        _C.share_version(whole, shard)
        return whole

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        shard, copies = to_local(gradient, ctx.layout), ctx.layout.copies
        return shard / math.prod(map(ctx.layout.mesh.size, copies)) if copies else shard, None
