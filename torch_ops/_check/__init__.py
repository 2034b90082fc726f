"""`to.check`: tests an operator's use of memory, layouts, gradients and registration."""

from typing import Any

import torch

from .._op import Op
from .._torch.dynamo import arrange, in_order
from .example import Example
from .gradients import check_gradients
from .layouts import check_layouts
from .memory import check_memory

__all__ = ["check"]


def check(op: Op, /, *args: Any, **kwargs: Any) -> None:
    """Raises `RuntimeError`, naming the input, if `op` is wrong on these arguments.

    A hand-written CPU kernel must stay inside its tensors, fill its outputs and have no race.
    Results and gradients must not depend on a tensor's strides, gradients must match
    finite differences, and `torch.library.opcheck` must pass. Gradients are checked for the inputs
    that require grad or, if none does and the operator has a backward, for every floating input.
    The arguments are left unchanged.
    """
    if isinstance(op, Op) and (family := op._family) is not None:
        values = in_order(family, args, kwargs)
        member = family.member_for(values)
        copies = [x.clone() if k in member.mutated else x for k, x in enumerate(values)]
        op, args, kwargs = member.record.op, (*family.arguments_for(member, copies),), {}
    with torch.inference_mode(False), torch.enable_grad():
        example = Example.of(op, args, kwargs)
        check_memory(example)
        check_layouts(example)
        check_gradients(example)
        if (precise := example.in_double_precision()) is not None:
            check_gradients(precise)
        _check_registration(example)


def _check_registration(example: Example) -> None:
    tests = ["test_schema", "test_autograd_registration"]
    if example.has_fake:
        tests.append("test_faketensor")
        # opcheck takes a NaN for a difference between the compiled and the eager result.
        if not any(output.isnan().any() for output in example.call(example.copies()).values()):
            tests.append("test_aot_dispatch_dynamic")
    tensors = example.copies()
    if example.mutated:  # opcheck makes leaves of its arguments, and a leaf cannot be written
        tensors = {name: tensor.detach() for name, tensor in tensors.items()}
    # Unlike an `Op`, `torch.ops` takes no number for a tensor.
    arguments = arrange(example.operator.op._parameters, (), example.arguments_with(tensors))
    try:
        torch.library.opcheck(example.operator.overload, (*arguments,), test_utils=tests)
    except Exception as error:
        inputs = ", ".join(example.tensors)
        raise example.failure(f"torch.library.opcheck fails on {inputs}: {error}") from error
