"""A formula run by the compiler's scalar interpreter, with the compiler's own derivatives.

It can run the loop tree as it is after any pass, so a wrong number names its pass. Where the last
tree is right and a kernel is wrong, the fault lies in a printer or a header.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

import torch

from torch_ops._family.define import first_trace
from torch_ops._family.recipe import Recipe

INPUT = 0  # the kind of a derivative's input that is neither a gradient nor a tangent
MOST_STEPS = 10**8


def run_tree(tree, scalars, inputs, most_steps=MOST_STEPS):
    """The flat outputs, and the counts of what the run did."""
    results, counts = tree.interpret(scalars, [x.flatten().tolist() for x in inputs], most_steps)
    outputs = tuple(
        torch.tensor(elements, dtype=torch.float64 if is_real else torch.int64)
        for is_real, elements in results
    )
    return outputs, counts


@dataclass(frozen=True)
class Schedule:
    """Which of a program's trees is run."""

    device: str = "cpu"
    batched: bool = False
    tile_rows: int = 0  # if above 0, products go to the host, by tiles of that many rows
    position: int = -1  # of the pass that it comes after
    counts: Counter = field(default_factory=Counter)  # of the runs without a batch so far

    def trees(self, program, batched=()):
        return program.trees(self.device == "cuda", True, batched, self.tile_rows)

    def run(self, program, scalars, inputs):
        outputs, shapes = self.run_flat(program, scalars, inputs), program.output_shapes(scalars)
        return tuple(y.view(shape).clone() for y, shape in zip(outputs, shapes))

    def run_flat(self, program, scalars, inputs):
        batched = [k % 3 != 1 for k in range(len(inputs))]
        if self.batched and inputs:
            # Another element comes first in the batch. Its values may make the formula raise.
            other = lambda x: x / 2 if x.is_floating_point() else x
            pairs = [torch.stack([other(x), x]) if own else x for x, own in zip(inputs, batched)]
            trees = self.trees(program, batched)
            names = [name for name, _ in trees]
            if self.position % len(trees) >= names.index("specialize"):
                with suppress(IndexError):
                    outputs, counts = run_tree(
                        trees[self.position][1], scalars | {"batch0": 2}, pairs
                    )
                    if "has_nan" not in counts:
                        return [y[len(y) // 2 :] for y in outputs]
        outputs, counts = run_tree(self.trees(program)[self.position][1], scalars, inputs)
        self.counts.update(counts)
        if "has_nan" in counts:  # a kernel then starts again
            return replace(self, tile_rows=0).run_flat(program, scalars, inputs)
        return outputs

    def first_wrong_pass(self, program, fails):
        """The pass from which on `fails(schedule)` holds, as it must after the last one."""
        names = [name for name, _ in self.trees(program)]
        position = len(names) - 1
        while position > 0 and fails(replace(self, position=position - 1)):
            position -= 1
        return names[position] if position else "none: the program or its derivative"


class Interpreted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, program, run, *inputs):
        outputs = run(program, inputs)
        ctx.program, ctx.run = program, run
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
    def jvp(ctx, _program, _run, *tangents):
        derivative = ctx.program.jvp([tangent is not None for tangent in tangents])
        found = Interpreted.derived(ctx, *derivative, tangents)
        return tuple(next(found) if real else None for real in ctx.real)

    @staticmethod
    def derived(ctx, program, origins, seeds):
        inputs = [(ctx.saved_tensors if kind == INPUT else seeds)[k] for kind, k in origins]
        return iter(Interpreted.apply(program, ctx.run, *inputs))


def program_of(op, function, boundary=None):
    recipe = Recipe(function, op._recipe.signature.shapes, boundary, op._recipe.dtypes, ())
    program = first_trace(recipe)[1].program.normalize()
    stored = type(program).deserialize(program.serialize())
    assert stored.serialize() == program.serialize()
    return stored


def interpreted(program, sizes, schedule=None):
    """The program as a function of one batch element of those sizes."""

    def call(*inputs, **attributes):
        run = lambda own, tensors: (schedule or Schedule()).run(own, sizes | attributes, tensors)
        return Interpreted.apply(program, run, *inputs)

    return call
