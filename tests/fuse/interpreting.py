"""Runs the operators of fused functions in the compiler's interpreter, which needs no build."""

import functools
from contextlib import contextmanager
from unittest import mock

import torch

from tests.formulas.interpreted import interpreted
from torch_ops._family.inlining import make_table
from torch_ops._family.members import traced
from torch_ops._family.recipe import Choice
from torch_ops._fuse.plan import Plan


@functools.cache
def _traced(op):
    own = traced(op._recipe, Choice(), make_table)
    return own, own.program.normalize()


def _run(op, *arguments):
    own, program = _traced(op)
    specs = own.signature.inputs
    tensors, numbers = arguments[: len(specs)], arguments[len(specs) :]
    pairs = [pair for spec, x in zip(specs, tensors) for pair in zip(spec.axes, x.shape)]
    scalars = {axis.strip("()"): size for axis, size in pairs if axis.strip("()").isidentifier()}
    scalars |= {p.name: number for p, number in zip(own.signature.attributes, numbers)}
    wide = [x.double() if x.is_floating_point() else x.long() for x in tensors]
    results = interpreted(program, scalars)(*wide)
    typed = [y.to(getattr(torch, spec.dtype)) for y, spec in zip(results, own.signature.outputs)]
    return typed[0] if len(typed) == 1 else tuple(typed)


@contextmanager
def interpreting():
    """Operators that write, draw or are complex are built as usual."""
    called, use = set(), Plan.use

    def use_interpreter(plan, template, *details):
        use(plan, template, *details)
        called.add(template.op)
        if template.op._family is None:
            plan._op = functools.partial(_run, template.op)

    with mock.patch.object(Plan, "use", use_interpreter):
        yield called
