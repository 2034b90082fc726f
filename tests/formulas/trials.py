"""Runs a random program on random inputs, and compares it with the reference."""

import math
import random
from dataclasses import dataclass, replace

import torch
from torch.autograd import forward_ad

from . import reference
from .programs import SIZES, RandomProgram

LENGTHS = (1, 2, 3, 4, 5, 7, 16, 17, 33, 67, 130, 300, 1100)
BATCHES = ((3,), (2, 3), (19,), (2, 1, 2), (40,))
DTYPES = {float: torch.float64, int: torch.int64, bool: torch.bool}
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.bfloat16: 1e-2}


def converted(x, dtype, device):
    """A copy in which each axis of stride 0 still has stride 0."""
    distinct = x[tuple(slice(None if stride else 1) for stride in x.stride())]
    dtype = dtype if x.is_floating_point() else x.dtype
    return distinct.to(device, dtype, copy=True).expand(x.shape)


def extents(axes, sizes):
    return tuple(eval(axis, {}, sizes) for axis in axes)


@dataclass(frozen=True)
class Trial:
    """One call. Real tensors are float64 here, with values that are exact in the tested dtype."""

    program: RandomProgram
    sizes: dict[str, int]
    inputs: list[torch.Tensor]
    attributes: dict
    needed: list[int]  # the inputs that get gradients
    seeds: dict[int, torch.Tensor]  # the gradients of the outputs that are used
    directions: list[torch.Tensor]  # one for each needed input

    def __str__(self):
        return (
            f"{self.program}\nshapes {[tuple(x.shape) for x in self.inputs]}, {self.attributes}, "
            f"gradients of inputs {self.needed} from outputs {list(self.seeds)}"
        )

    def plain(self, *inputs, **attributes):
        program = self.program
        outputs = reference.evaluate(
            lambda language: program.function(language, real=".double()"),
            inputs,
            [len(tensor.axes) for tensor in program.inputs],
            program.boundary,
            [extents(tensor.axes, self.sizes) for tensor in program.outputs],
            {name: torch.tensor(v, dtype=DTYPES[type(v)]) for name, v in attributes.items()},
        )
        return tuple(outputs)

    def arguments(self, dtype, device):
        return [converted(x, dtype, device) for x in self.inputs]

    def reverse(self, function, dtype=torch.float64, device="cpu"):
        """The values and two orders of gradients. The gradient of a seed is the tangent."""
        inputs = self.arguments(dtype, device)
        leaves = [inputs[k].requires_grad_() for k in self.needed]
        seeds = [converted(seed, dtype, device).requires_grad_() for seed in self.seeds.values()]
        outputs = reference.as_tuple(function(*inputs, **self.attributes))
        first = gradients([outputs[k] for k in self.seeds], leaves, seeds, create_graph=True)
        second = gradients(first, leaves + seeds, [d.to(device, dtype) for d in self.directions])
        return {
            "value": list(outputs),
            "gradient": first,
            "second derivative": second[: len(leaves)],
            "tangent": second[len(leaves) :],
        }

    def forward(self, function, dtype, device):
        inputs = self.arguments(dtype, device)
        with forward_ad.dual_level():
            for k, direction in zip(self.needed, self.directions):
                inputs[k] = forward_ad.make_dual(
                    inputs[k].contiguous(), direction.to(device, dtype)
                )
            outputs = reference.as_tuple(function(*inputs, **self.attributes))
            return {"tangent": [forward_ad.unpack_dual(outputs[k]).tangent for k in self.seeds]}

    def nudged(self, relative):
        generator = torch.Generator().manual_seed(0)
        inputs = [
            x * (1 + relative * torch.randn(x.shape, generator=generator, dtype=x.dtype))
            if x.is_floating_point()
            else x
            for x in self.inputs
        ]
        return replace(self, inputs=inputs).reverse(self.plain)

    def check(self, op, dtype=torch.float64, device="cpu"):
        with torch.device("cpu"):
            expected = self.reverse(self.plain)
            # Where the inputs' last bits change a result, the rounding of float32 may too.
            nearby = [self.nudged(r) for r in (1e-5, -1e-5)] if dtype != torch.float64 else []
        for mode in (self.reverse, self.forward):
            for what, tensors in mode(op, dtype, device).items():
                for k, (got, want) in enumerate(zip(tensors, expected[what], strict=True)):
                    others = [result[what][k] for result in nearby]
                    problem = mismatch(got, want, others, TOLERANCES[dtype])
                    assert not problem, f"{mode.__name__} {what} {k} in {dtype}: {problem}\n{self}"


def mismatch(got, want, nearby, tolerance):
    if got.shape != want.shape:
        return f"shape {got.shape}, not {want.shape}"
    got, want = got.detach().cpu().double(), want.detach().double()
    allowed = tolerance * (1 + want.abs().max()) if want.numel() else 0
    wrong = ~((got - want).abs() <= allowed + sum(2 * (x.double() - want).abs() for x in nearby))
    if wrong.any():
        first = wrong.nonzero()[0].tolist()
        return (
            f"{got[wrong][0]}, not {want[wrong][0]}, at {first} and {wrong.sum() - 1} more places"
        )


def gradients(outputs, inputs, seeds, create_graph=False):
    pairs = [(output, seed) for output, seed in zip(outputs, seeds) if output.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in inputs]
    outputs, seeds = zip(*pairs)
    found = torch.autograd.grad(
        outputs, inputs, seeds, create_graph=create_graph, allow_unused=True
    )
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found)]


def draw_trial(
    program, seed, points, lengths=LENGTHS, batched=True, exact_in=torch.float32, repeats=False
):
    """A trial whose largest loop nest has about `points` points at most.

    Which gradients it needs, and how its inputs broadcast, depend on the program alone, so that
    the trials of one program share their kernels. With `repeats` some axes have stride 0.
    """
    fixed, varying = random.Random(program.name), random.Random(seed)
    generator = torch.Generator().manual_seed(seed)

    def work(sizes):
        return math.prod(batch) * max(math.prod(extents(nest, sizes)) for nest in program.nests)

    def is_valid(sizes):
        return all(size >= 0 for out in program.outputs for size in extents(out.axes, sizes))

    def real(shape):
        return torch.randn(shape, generator=generator, dtype=torch.float32).to(exact_in).double()

    def repeated(x, probability):
        if not repeats:
            return x
        return x[tuple(slice(1 if fixed.random() < probability else None) for _ in x.shape)].expand(
            x.shape
        )

    def tensor(declared):
        own = tuple(fixed.choice([n, n, 1]) for n in batch) if declared.batched else ()
        shape = own + extents(declared.axes, sizes)
        if declared.kind == "real":
            return real(shape)
        integers = torch.randint(-3, 9, shape, generator=generator)
        return integers if declared.kind == "integer" else integers > 2

    def some(positions):
        return [k for k in positions if fixed.random() < 0.8] or positions[:1]

    batch = fixed.choice(BATCHES) if batched and program.outputs[0].batched else ()
    draws = [{name: varying.choice(lengths) for name in SIZES} for _ in range(8)]
    small = [sizes for sizes in draws if work(sizes) <= points and is_valid(sizes)]
    sizes = max(small, key=work) if small else dict.fromkeys(SIZES, 2)
    with torch.device("cpu"):
        inputs = [repeated(tensor(declared), 0.25) for declared in program.inputs]
        batch = torch.broadcast_shapes(
            *(x.shape[: x.dim() - len(t.axes)] for x, t in zip(inputs, program.inputs))
        )
        needed = some([k for k, t in enumerate(program.inputs) if t.kind == "real"])
        used = some([k for k, t in enumerate(program.outputs) if t.kind == "real"])
        seeds = {
            k: repeated(real(batch + extents(program.outputs[k].axes, sizes)), 0.7) for k in used
        }
        directions = [real(inputs[k].shape) for k in needed]
    attributes = {
        "alpha": float(torch.tensor(varying.uniform(-1, 1), dtype=torch.float32, device="cpu")),
        "shift": varying.randint(-2, 2),
        "flag": varying.random() < 0.5,
    }
    return Trial(program, sizes, inputs, attributes, needed, seeds, directions)
