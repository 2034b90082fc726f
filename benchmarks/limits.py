"""How close our operators come to the machine's limits: bandwidth, memory, cores and calls."""

from collections.abc import Callable, Iterator, Sequence

import torch
from measure import Call, forward, medians, peak_bytes, training
from report import Settings, Table, compiled, operator
from workloads import WORKLOADS


def _step(function: Callable, inputs: Sequence[torch.Tensor]) -> Call:
    return training(function, inputs, torch.randn_like(function(*inputs)))


def bandwidth(settings: Settings) -> Iterator[Table]:
    table = Table("Forward against torch.add", ["workload", "add, ms", "ours, ms", "ours / add"])
    for name, workload in settings.chosen(WORKLOADS, "swiglu", "heat").items():
        inputs = settings.inputs(workload)
        calls = {
            "add": forward(lambda a, b: torch.add(a, b, alpha=2), inputs),
            "ours": forward(operator(workload), inputs),
        }
        add, ours = medians(calls, settings.rounds).values()
        table.rows.append([name, 1e3 * add, 1e3 * ours, ours / add])
    yield table


def memory(settings: Settings) -> Iterator[Table]:
    columns = ["workload", "eager, MiB", "compiled, MiB", "ours, MiB", "ours / compiled"]
    table = Table("Peak memory of a training step", columns)
    for name, workload in settings.chosen(WORKLOADS).items():
        inputs = settings.inputs(workload)
        contenders = workload.plain, compiled(workload.plain), operator(workload)
        eager, fused, ours = (peak_bytes(_step(f, inputs)) / 2**20 for f in contenders)
        table.rows.append([name, eager, fused, ours, ours / fused])
    yield table


def _grown(
    shapes: Sequence[tuple[int, ...]], factor: int, device: torch.device
) -> list[torch.Tensor]:
    """Inputs whose first axis is longer, in those that have the most axes."""
    rank = max(map(len, shapes))
    grown = [(s[0] * factor, *s[1:]) if len(s) == rank else s for s in shapes]
    return [torch.randn(shape, device=device, requires_grad=True) for shape in grown]


def scaling(settings: Settings) -> Iterator[Table]:
    columns = ["workload", "base, ms", "ten times, ms", "time ratio", "memory ratio"]
    table = Table("Ten times the elements, forward + backward", columns)
    # The base is larger than the usual inputs, which partly fit in a large cache.
    base = 3
    for name, workload in settings.chosen(WORKLOADS).items():
        if name == "gauss_sum":  # quadratic
            continue
        shapes = settings.shapes(workload)
        steps = {
            str(factor): _step(operator(workload), _grown(shapes, factor, settings.device))
            for factor in (base, 10 * base)
        }
        small, large = medians(steps, min(settings.rounds, 5)).values()
        few, many = map(peak_bytes, steps.values())
        table.rows.append([name, 1e3 * small, 1e3 * large, large / small, many / few])
    yield table


def threads(settings: Settings) -> Iterator[Table]:
    def on(count: int, call: Call) -> Call:
        return lambda: (torch.set_num_threads(count), call())

    table = Table("Two threads, forward + backward", ["workload", "one, ms", "two, ms", "speed-up"])
    usual = torch.get_num_threads()
    for name, workload in settings.chosen(WORKLOADS, "gauss_sum", "mish").items():
        step = _step(operator(workload), settings.inputs(workload))
        one, two = medians({"one": on(1, step), "two": on(2, step)}, settings.rounds).values()
        table.rows.append([name, 1e3 * one, 1e3 * two, one / two])
    torch.set_num_threads(usual)
    yield table


def overhead(settings: Settings) -> Iterator[Table]:
    table = Table("A call on 8 elements", ["mish", "torch.relu, µs", "ours, µs", "ours / relu"])
    inputs = [torch.randn(8, device=settings.device, requires_grad=True)]
    for mode, wrap in (("forward", forward), ("forward + backward", _step)):
        calls = {
            "relu": wrap(torch.relu, inputs),
            "ours": wrap(operator(WORKLOADS["mish"]), inputs),
        }
        relu, ours = medians(calls, settings.rounds).values()
        table.rows.append([mode, 1e6 * relu, 1e6 * ours, ours / relu])
    yield table
