"""What a formula's finished loop tree does, as counts from the interpreter."""

from collections import Counter

import torch
from torch.testing import assert_close

import torch_ops as to
from tests.formulas.interpreted import INPUT, program_of, run_tree

lib = to.Library("plans")


def counts(
    function,
    shapes,
    inputs,
    device="cpu",
    backward=False,
    boundary=None,
    batched=False,
    tile_rows=0,
    **scalars,
):
    """The counts of a float32 plan, whose results must be those of the program as it was written.

    An input is a tensor, or the shape of a random one. `scalars` are the sizes and attributes.
    With `batched`, every input has one batch axis. With `tile_rows`, products go to the host.
    """
    inputs = [torch.randn(x, dtype=torch.float64) if isinstance(x, tuple) else x for x in inputs]
    op = lib.formula(shapes, boundary=boundary)(function)
    program = program_of(op, function, boundary)
    trees = lambda own: [
        *own.trees(device == "cuda", False, [True] * len(inputs) * batched, tile_rows)
    ]
    if backward:
        seeds = [torch.randn(shape).double() for shape in program.output_shapes(scalars)]
        program, origins = program.vjp([x.is_floating_point() for x in inputs], [True] * len(seeds))
        inputs = [(inputs if kind == INPUT else seeds)[k] for kind, k in origins]
    passes = trees(program)
    first, last = dict(passes)["specialize"] if batched else passes[0][1], passes[-1][1]
    outputs, found = run_tree(last, scalars, inputs)
    assert_close(outputs, run_tree(first, scalars, inputs)[0])
    return Counter(found)
