"""Any PyTorch function as a formula, with a shape string made from example arguments."""

import inspect
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree

from tests.formulas.interpreted import interpreted
from torch_ops._family.inlining import make_table
from torch_ops._family.members import traced
from torch_ops._family.recipe import Choice, Recipe

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.complex128)


def is_inexact(x):
    return x.is_floating_point() or x.is_complex()


def tensors_in(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _declared(x, names):
    prefix = "" if is_inexact(x) else "bool" if x.dtype == torch.bool else "int64"
    return f"{prefix}[{', '.join(names.get(size, str(size)) for size in x.shape)}]"


@dataclass
class Case:
    """`function(*inputs)`, which returns a list of tensors like `outputs`."""

    function: object
    inputs: list
    outputs: list
    is_named: bool = False  # sizes above 1 are names, and equal ones share theirs

    @property
    def names(self):
        sizes = {size for x in self.inputs for size in x.shape if size > 1 and self.is_named}
        return {size: f"n{size}" for size in sizes}

    @property
    def shapes(self):
        inputs = ", ".join(_declared(x, self.names) for x in self.inputs)
        return f"{inputs} -> {', '.join(_declared(y, {}) for y in self.outputs) or '[]'}"

    def formula(self, seen=None):
        def formula(*inputs):
            results = self.function(*inputs)
            if seen is not None:
                seen[:] = [y.dtype for y in results]
            return tuple(results) if self.outputs else 0.0

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(f"x{k}", kind) for k in range(len(self.inputs))]
        formula.__signature__ = inspect.Signature(parameters)
        return formula

    def trace(self, dtype=torch.float64, seen=None):
        recipe = Recipe(self.formula(seen), self.shapes, None, DTYPES, ())
        are_complex = frozenset(f"x{k}" for k, x in enumerate(self.inputs) if x.is_complex())
        return traced(recipe, Choice((), are_complex, (dtype,)), make_table)

    def dtypes(self, dtype):
        """What the results say that their dtypes are."""
        self.trace(dtype, seen := [])
        return seen

    def interpreted(self):
        own = self.trace()
        call = interpreted(own.program.normalize(), {name: n for n, name in self.names.items()})

        def run(*inputs):
            real = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in inputs]
            results = call(*real)
            return [
                torch.view_as_complex(y) if f"->{k}" in own.setting.complex_tensors else y
                for k, y in enumerate(results)
            ]

        return run


def derivatives(function, inputs, order):
    """The results, then gradients up to that order, along directions that only shapes decide."""
    generator = torch.Generator().manual_seed(1)
    varied = [x for x in inputs if x.requires_grad]
    found = level = list(function(*inputs))
    for _ in range(order if varied else 0):
        level = [y for y in level if is_inexact(y)]
        seeds = [torch.randn(y.shape, dtype=y.dtype, generator=generator) for y in level]
        pairs = [(y, seed) for y, seed in zip(level, seeds) if y.requires_grad]
        level = [torch.zeros_like(x) for x in varied]
        if pairs:
            outputs, seeds = zip(*pairs)
            level = torch.autograd.grad(
                outputs, varied, seeds, create_graph=True, materialize_grads=True
            )
        found = [*found, *level]
    return found
