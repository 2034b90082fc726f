"""`to.explain`: what an operator computes, in which loops, and what its backward saves."""

import types
from typing import Any

import torch

from .._core.loader import _C
from .._core.signature import dtype_name
from .._op import Op
from .._torch.dynamo import in_order
from .fused import Fused


def _of_op(op: Op, args: Any, kwargs: Any) -> str:
    if (family := op._family) is not None:
        member = (
            family.member_for(in_order(family, args, kwargs)) if args or kwargs else family.default
        )
        return str(op) if member is None else _of_op(member.record.op, (), {})
    definition = op._definition
    if not definition.is_formula:
        return str(op)
    dtypes = [dtype_name(x.dtype) for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
    dtype = next(
        (name for name in dtypes if name in definition.signature.dtypes),
        definition.signature.dtypes[0],
    )
    forward, *gradient = _C.list_kernels(definition, "cpu", [dtype], 1, False)
    parts = [str(op), f"loops on the CPU:\n{forward.describe_loops()}"]
    if gradient and not op._record.has_backward:
        reads, _ = gradient[0].reads_and_writes
        saved = [spec.name for spec, flag in zip(definition.signature.inputs, reads) if flag == "1"]
        parts.append(f"loops of the gradient:\n{gradient[0].describe_loops()}")
        parts.append(f"the backward saves: {', '.join(saved) or 'no input'}")
    return "\n\n".join(part.rstrip() for part in parts)


def explain(target: Any, /, *args: Any, **kwargs: Any) -> str:
    """Describes a fused function or module for those arguments, or an `Op`. It builds nothing."""
    if isinstance(target, Op):
        return _of_op(target, args, kwargs)
    fused = target.forward if isinstance(target, torch.nn.Module) else target
    if isinstance(fused, types.MethodType):
        args = (fused.__self__, *args)
        fused = fused.__func__
    if not isinstance(fused, Fused):
        raise TypeError(f"to.explain takes an operator, or what to.fuse returned, got {target!r}")
    plan, tensors = fused._prepare(args, kwargs)
    if plan.template is None:
        return "it computes nothing"
    return _of_op(plan.template.op, plan.arguments(tensors), {})
