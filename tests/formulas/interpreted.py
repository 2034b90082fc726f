"""A formula run by the compiler's scalar interpreter, with the compiler's own derivatives.

Where this is right and a kernel is wrong, the fault lies in scheduling or emission.
"""

import torch

from torch_ops._formula import trace

INPUT = 0  # the kind of a derivative's input that is neither a gradient nor a tangent


class Interpreted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, program, scalars, *inputs):
        outputs = run(program, scalars, inputs)
        ctx.program, ctx.scalars = program, scalars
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
    def jvp(ctx, _program, _scalars, *tangents):
        derivative = ctx.program.jvp([tangent is not None for tangent in tangents])
        found = Interpreted.derived(ctx, *derivative, tangents)
        return tuple(next(found) if real else None for real in ctx.real)

    @staticmethod
    def derived(ctx, program, origins, seeds):
        inputs = [(ctx.saved_tensors if kind == INPUT else seeds)[k] for kind, k in origins]
        return iter(Interpreted.apply(program, ctx.scalars, *inputs))


def run(program, scalars, inputs):
    results = program.interpret(scalars, scalars, [x.flatten().tolist() for x in inputs])
    return tuple(
        torch.tensor(elements, dtype=torch.float64 if is_real else torch.int64).view(shape)
        for shape, is_real, elements in results
    )


def interpreted(op, function, boundary, sizes):
    """`op`, which `function` defines, for one batch element of those sizes."""
    program = trace(function, op._definition.signature, boundary).normalize()
    stored = type(program).deserialize(program.serialize())
    assert stored.serialize() == program.serialize()
    return lambda *inputs, **attributes: Interpreted.apply(stored, sizes | attributes, *inputs)
