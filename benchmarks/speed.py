"""Our operators against eager PyTorch and torch.compile."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from held_out import HELD_OUT
from measure import forward, geometric_mean, medians, training
from report import Settings, Table, compiled, operator
from tuning import TUNING
from workloads import WORKLOADS, Workload, converted, leaves

TIMES = ["eager, ms", "compiled, ms", "ours, ms", "speed-up"]


def check(name: str, function: Callable, plain: Callable, inputs: Sequence[torch.Tensor]) -> None:
    """Compares values and gradients with float64, on the very inputs that are timed."""

    def results(f: Callable, args: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        out = f(*args)
        return [out.detach(), *torch.autograd.grad(out, leaves(args), seed.to(out.dtype))]

    seed = torch.randn_like(function(*inputs))
    wide = [converted(tensor, torch.float64) for tensor in inputs]
    # A norm, since rounding can move a few elements across a kink.
    for got, eager, exact in zip(*map(results, (function, plain, plain), (inputs, inputs, wide))):
        rounding = 100 * torch.finfo(got.dtype).eps if got.itemsize > 2 else 0.01
        allowed = max(4 * (eager - exact).norm(), rounding * exact.norm())
        if not (got - exact).norm() <= allowed:
            raise SystemExit(f"{name}: the results differ from plain PyTorch's")


def race(
    name: str,
    workload: Workload,
    inputs: Sequence[torch.Tensor],
    rounds: int,
    compiles: bool = True,
) -> list[list[str | float]]:
    """The rows for the forward alone, and for forward and backward.

    A long Python loop takes too long to compile. Unless it `compiles`, eager is measured twice.
    """
    ours = operator(workload)
    check(name, ours, workload.plain, inputs)
    contenders = {
        "eager": workload.plain,
        "compiled": compiled(workload.plain) if compiles else workload.plain,
        "ours": ours,
    }
    seed = torch.randn_like(ours(*inputs))
    rows: list[list[str | float]] = []
    for calls in (
        {key: forward(function, inputs) for key, function in contenders.items()},
        {key: training(function, inputs, seed) for key, function in contenders.items()},
    ):
        eager, fused, own = (1e3 * seconds for seconds in medians(calls, rounds).values())
        rows.append([name, eager, fused, own, min(eager, fused) / own])
    print(f"measured {name}", file=sys.stderr, flush=True)
    return rows


def tabulate(title: str, races: Sequence[Sequence[list[str | float]]]) -> Iterator[Table]:
    for mode, rows in zip(("forward", "forward + backward"), zip(*races)):
        table = Table(f"{title}, {mode}", ["workload", *TIMES], list(rows))
        ratios = table.column("speed-up")
        table.summary = f"Geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}."
        yield table


def race_all(title: str, workloads: Mapping[str, Workload], settings: Settings) -> Iterator[Table]:
    races = [
        race(name, workload, settings.inputs(workload), settings.rounds)
        for name, workload in settings.chosen(workloads).items()
    ]
    return tabulate(title, races)


def workloads(settings: Settings) -> Iterator[Table]:
    return race_all("The workloads", WORKLOADS, settings)


def held_out(settings: Settings) -> Iterator[Table]:
    return race_all("Operators held out of tuning", HELD_OUT, settings)


def tuning(settings: Settings) -> Iterator[Table]:
    return race_all("Other operators used in tuning", TUNING, settings)


def _unusual_inputs(settings: Settings) -> Iterator[tuple[str, Workload, list[torch.Tensor]]]:
    for name, workload in settings.chosen(WORKLOADS, "swiglu", "heat", "rms_norm").items():
        dense = settings.inputs(workload)
        yield f"{name}, bfloat16", workload, [x.bfloat16() for x in dense]
        transposed = [x.mT.contiguous().mT if x.dim() > 1 else x for x in dense]
        yield f"{name}, transposed", workload, transposed
        small = [torch.randn([min(size, 64) for size in x.shape], device=x.device) for x in dense]
        yield f"{name}, 64 × 64", workload, small
    for name, workload in settings.chosen(WORKLOADS, "swiglu", "heat", "correlation").items():
        shape = (2, 3, 6, 19) if settings.quick else (2, 32, 96, 128)
        images = [torch.randn(shape, device=settings.device) for _ in range(2)]
        images = [image.to(memory_format=torch.channels_last) for image in images]
        yield f"{name}, channels-last", workload, images


def unusual(settings: Settings) -> Iterator[Table]:
    races = [
        race(name, workload, [x.detach().requires_grad_() for x in inputs], settings.rounds)
        for name, workload, inputs in _unusual_inputs(settings)
    ]
    return tabulate("Other dtypes, layouts and sizes", races)
