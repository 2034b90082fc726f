"""Runs a random program on random inputs, and compares it with the reference."""

import math
import random
import re
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch.autograd import forward_ad

from . import reference
from .expressions import SIZES
from .programs import RandomProgram

LENGTHS = (1, 2, 3, 4, 5, 7, 16, 17, 33, 67, 130, 300, 1100)
BATCHES = ((3,), (2, 3), (19,), (2, 1, 2), (40,))
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.bfloat16: 1e-2}
# A state that decays would hide behind the largest element, so those count for less there.
OWN_SIZE_FLOORS = {torch.float64: 1e-4, torch.float32: 1e-2, torch.bfloat16: 1}
# Relative changes that stand for the rounding of many operations.
NUDGES = {torch.float64: 1e-13, torch.float32: 1e-5, torch.bfloat16: 1e-5}


@contextmanager
def thread_count(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def converted(x, dtype, device):
    """A copy with the same memory order, in which each axis of stride 0 still has stride 0."""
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

    def evaluate(self, inputs, jitter=0.0):
        source = self.program.source.replace(") % (", ") % to.divisor(")
        program, real = replace(self.program, source=source), inputs[0].dtype
        conversion = ".double()" if real == torch.float64 else ".float()"
        dtypes = {float: real, int: torch.int64, bool: torch.bool}
        return reference.evaluate(
            lambda language: program.function(language, real=conversion),
            inputs,
            [len(tensor.axes) for tensor in program.inputs],
            program.boundary,
            [extents(tensor.axes, self.sizes) for tensor in program.outputs],
            {name: torch.tensor(v, dtype=dtypes[type(v)]) for name, v in self.attributes.items()},
            jitter,
        )

    def expected(self, dtype=torch.float64, jitter=0.0):
        with torch.device("cpu"), thread_count(1):
            return self.reverse(lambda *inputs, **_: tuple(self.evaluate(inputs, jitter)[0]), dtype)

    def faults(self):
        """Why the operator may raise. Programs guard against all but an empty size."""
        with torch.device("cpu"):
            return self.evaluate(self.inputs)[1] if 0 in self.sizes.values() else set()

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

    def nudged(self, relative, seed):
        generator = torch.Generator().manual_seed(seed)
        noise = lambda x: torch.randn(x.shape, generator=generator, dtype=x.dtype, device="cpu")
        inputs = [
            x * (1 + relative * noise(x)) if x.is_floating_point() else x for x in self.inputs
        ]
        return replace(self, inputs=inputs)

    def nearby(self, dtype):
        """What the reference gives with other last bits, any of which is as right in `dtype`."""
        nudges = NUDGES[dtype], -NUDGES[dtype]
        results = [self.nudged(nudge, seed).expected() for nudge in nudges for seed in (0, 1)]
        results += [self.expected(jitter=nudge) for nudge in nudges]
        # Values such as 1 + tiny tie in float32, and no nudge shows that.
        return results + [self.expected(torch.float32)] * (dtype != torch.float64)

    def check(self, op, dtype=torch.float64, device="cpu", threads=1, can_raise=True):
        """Fails if `op` is wrong. Returns why the trial, or a part of it, was dropped, if it was.

        Without `can_raise`, as on CUDA where a fault ends the process, no fault is risked.
        """
        expected, faults = self.expected(), self.faults()
        # An empty size can make the formula 0 / 0, which has no derivative to compare.
        if faults and (not can_raise or any(y.isnan().any() for y in expected["value"])):
            return min(faults)
        nearby = None
        floor = OWN_SIZE_FLOORS[dtype] if self.program.has_state else 1
        for mode in (self.reverse, self.forward):
            try:
                with thread_count(threads):
                    results = mode(op, dtype, device)
            except IndexError:
                if not faults:
                    raise
                return min(faults)
            except RuntimeError as error:
                if reference.DIVISION not in faults or "remainder by zero" not in str(error):
                    raise
                return reference.DIVISION
            for what, tensors in results.items():
                for k, (got, want) in enumerate(zip(tensors, expected[what], strict=True)):
                    if mismatch(got, want, [], TOLERANCES[dtype], floor):
                        nearby = nearby or self.nearby(dtype)
                        others = [result[what][k] for result in nearby]
                        problem = mismatch(got, want, others, TOLERANCES[dtype], floor)
                        where = f"{mode.__name__} {what} {k} in {dtype} on {threads} threads"
                        assert not problem, f"{where}: {problem}\n{self}"
        return "elements that rounding decides" if nearby else None


def mismatch(got, want, nearby, tolerance, floor=1):
    if got.shape != want.shape:
        return f"shape {got.shape}, not {want.shape}"
    got, want = got.detach().cpu().double(), want.detach().double()
    # An element that cancels keeps the error of its terms, which are about as large as the others.
    allowed = tolerance * (want.abs() + floor * (1 + want.square().mean().sqrt()))
    spread = sum((x.detach().double() - want).abs().nan_to_num(0, 0) for x in nearby)
    wrong = ~((got - want).abs() <= allowed + 2 * spread)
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
    program,
    seed,
    points,
    lengths=LENGTHS,
    batches=BATCHES,
    exact_in=torch.float32,
    repeats=False,
    permuted=False,
):
    """A trial whose largest loop nest has about `points` points at most.

    Which gradients it needs, and how its inputs broadcast, depend on the program alone, so that
    the trials of one program share their kernels. With `repeats` some axes have stride 0. With
    `permuted` the axes of inputs and seeds are in any order in memory, mostly one for each rank.
    """
    fixed, varying = random.Random(program.name), random.Random(seed)
    ordering = random.Random(f"order of {program.name}")
    generator = torch.Generator().manual_seed(seed)

    def work(sizes):
        return math.prod(batch) * max(math.prod(extents(nest, sizes)) for nest in program.nests)

    def is_valid(sizes):
        return all(size >= 0 for out in program.outputs for size in extents(out.axes, sizes))

    def real(shape):
        x = torch.randn(shape, generator=generator, dtype=torch.float64).to(exact_in)
        # An element is compared with a number in its own dtype, so none may be a rounded threshold.
        thresholds = [float(text) for text in re.findall(r"\d\.\d{7}", program.source)]
        is_threshold = torch.isin(x.abs(), torch.tensor(thresholds, dtype=exact_in))
        return x.masked_fill(is_threshold, 1.75).double()

    def reordered(x):
        of_rank = random.Random(f"{program.name} {x.dim()}")
        order = (of_rank if ordering.random() < 0.8 else ordering).sample(range(x.dim()), x.dim())
        return torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)

    def laid_out(x, probability):
        if permuted:
            x = reordered(x)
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

    batch = fixed.choice(batches) if batches and program.outputs[0].batched else ()
    draws = [{name: varying.choice(lengths) for name in SIZES} for _ in range(8)]
    small = [sizes for sizes in draws if work(sizes) <= points and is_valid(sizes)]
    sizes = max(small, key=work) if small else dict.fromkeys(SIZES, 2)
    with torch.device("cpu"):
        inputs = [laid_out(tensor(declared), 0.25) for declared in program.inputs]
        batch = torch.broadcast_shapes(
            *(x.shape[: x.dim() - len(t.axes)] for x, t in zip(inputs, program.inputs))
        )
        needed = some([k for k, t in enumerate(program.inputs) if t.kind == "real"])
        used = some([k for k, t in enumerate(program.outputs) if t.kind == "real"])
        seeds = {
            k: laid_out(real(batch + extents(program.outputs[k].axes, sizes)), 0.7) for k in used
        }
        directions = [real(inputs[k].shape) for k in needed]
    attributes = {
        "alpha": float(torch.tensor(varying.uniform(-1, 1), dtype=torch.float32, device="cpu")),
        "shift": varying.randint(-2, 2),
        "flag": varying.random() < 0.5,
    }
    return Trial(program, sizes, inputs, attributes, needed, seeds, directions)
