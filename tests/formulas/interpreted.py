"""A formula run by the compiler's scalar interpreter, with the compiler's own derivatives.

Where this is right and a kernel is wrong, the fault lies in scheduling or emission.
"""

import torch

from torch_ops._formula import trace

INPUT = 0  # the kind of a derivative's input that is neither a gradient nor a tangent


class Interpreted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, program, setting, *inputs):
        scalars, counts = setting
        outputs = run(program, scalars, inputs, counts)
        ctx.program, ctx.setting = program, setting
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)
        ctx.set_materialize_grads(False)
        ctx.real = [output.is_floating_point() for output in outputs]
        return outputs

    @staticmethod
    def backward(ctx, *grads):
        needed = ctx.needs_input_grad[2:]
        derivative = ctx.program.vjp(needed, [grad is not None for grad in grads])
        found = Interpreted.derived(ctx, *derivative, grads)
        return None, None, *(next(found) if wanted else None for wanted in needed)

    @staticmethod
    def jvp(ctx, _program, _setting, *tangents):
        derivative = ctx.program.jvp([tangent is not None for tangent in tangents])
        found = Interpreted.derived(ctx, *derivative, tangents)
        return tuple(next(found) if real else None for real in ctx.real)

    @staticmethod
    def derived(ctx, program, origins, seeds):
        inputs = [(ctx.saved_tensors if kind == INPUT else seeds)[k] for kind, k in origins]
        return iter(Interpreted.apply(program, ctx.setting, *inputs))


def run(program, scalars, inputs, counts=None):
    lists = [x.flatten().tolist() for x in inputs]
    results = program.interpret(scalars, scalars, lists, None)
    if counts is not None:
        # Lowering drops axes of length 1, so the shapes are those of the program as derived.
        lowered = program.interpret(scalars, scalars, lists, cost := {})
        results = [(was[0], *now[1:]) for was, now in zip(results, lowered, strict=True)]
        counts.update(cost)
    return tuple(
        torch.tensor(elements, dtype=torch.float64 if is_real else torch.int64).view(shape)
        for shape, is_real, elements in results
    )


def interpreted(op, function, boundary, sizes, counts=None):
    """`op`, which `function` defines, for one batch element of those sizes.

    Given a Counter, it runs the lowered programs, and adds there what they cost.
    """
    program = trace(function, op._definition.signature, boundary).normalize()
    stored = type(program).deserialize(program.serialize())
    assert stored.serialize() == program.serialize()
    return lambda *inputs, **attributes: Interpreted.apply(
        stored, (sizes | attributes, counts), *inputs
    )
