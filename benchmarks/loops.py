"""Scans and recurrences against Python loops, torch.compile and the libraries made for them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from measure import geometric_mean, medians, peak_bytes
from recurrent import RECURRENT, Recurrent
from recurrent_held_out import HELD_OUT
from recurrent_peers import Calls, calls_of, peers_of
from report import Settings, Table, operator
from workloads import WORKLOADS

MODES = ("forward", "training")
MIB = 1 << 20
# Which of a workload's sizes is the number of its steps.
STEPS = {"linear": 1, "selective_scan": 1, "spiking": 1, "heat_small": 2, "survey": 3}


def _arguments(workload: Recurrent, settings: Settings) -> list[Any]:
    return workload.make(*(workload.small if settings.quick else workload.timed))


def _check(name: str, workload: Recurrent, arguments: Sequence[Any]) -> torch.Tensor:
    """Compares the value and the gradients with the plain version's, and returns the value."""
    leaves = [x for x in arguments if torch.is_tensor(x) and x.requires_grad]
    seed, results = None, []
    for function in (operator(workload), workload.plain):
        out = function(*arguments)
        seed = torch.randn_like(out) if seed is None else seed
        out.backward(seed)
        results.append([out.detach(), *(x.grad for x in leaves)])
        for x in leaves:
            x.grad = None
    for got, expected in zip(*results):
        if not (got - expected).norm() <= workload.tolerance * expected.norm():
            raise SystemExit(f"{name}: the results differ from plain PyTorch's")
    return results[0][0]


def _own_steps(arguments: Sequence[Any]) -> Calls:
    step = operator(WORKLOADS["heat"])

    def loop(u: torch.Tensor, kappa: torch.Tensor, steps: int) -> torch.Tensor:
        for _ in range(steps):
            u = step(u, kappa)
        return u

    return calls_of(loop, arguments)


def _race(title: str, workloads: Mapping[str, Recurrent], settings: Settings) -> Iterator[Table]:
    columns = ["workload", "peers, ms", "ours, ms", "speed-up"]
    tables = [Table(f"{title}, {mode}", columns, []) for mode in MODES]
    for name, workload in settings.chosen(workloads).items():
        arguments = _arguments(workload, settings)
        contenders = dict(peers_of(name, arguments, _check(name, workload, arguments)))
        # Its checkpoints do not work under torch.autograd.grad, and it is the slowest by far.
        if name != "survey":
            contenders["plain"] = calls_of(workload.plain, arguments)
        if name == "heat_large":
            contenders["our steps"] = _own_steps(arguments)
        if not contenders:
            continue
        contenders["ours"] = calls_of(operator(workload), arguments)
        for mode, table in enumerate(tables):
            times = medians(
                {key: calls[mode] for key, calls in contenders.items()}, settings.rounds
            )
            ours = times.pop("ours")
            peers = ", ".join(f"{key} {1e3 * seconds:.4g}" for key, seconds in times.items())
            table.rows.append([name, peers, 1e3 * ours, min(times.values()) / ours])
        print(f"measured {name}", file=sys.stderr, flush=True)
    for table in tables:
        if ratios := table.column("speed-up"):
            table.summary = f"Geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}."
        yield table


def loops(settings: Settings) -> Iterator[Table]:
    return _race("Loops that carry state", RECURRENT, settings)


def held_out(settings: Settings) -> Iterator[Table]:
    return _race("Loops held out of tuning", HELD_OUT, settings)


def limits(settings: Settings) -> Iterator[Table]:
    """Working memory is the peak, less the result and the gradients."""
    columns = ["workload", "working memory, MiB", "ten times the steps: time", "memory"]
    table = Table("The cost of a gradient", columns, [])
    for name, workload in settings.chosen(RECURRENT, *STEPS).items():
        costs = []
        for factor in (1, 10):
            sizes = list(workload.small if settings.quick else workload.timed)
            sizes[STEPS[name]] *= factor
            forward, training = calls_of(operator(workload), workload.make(*sizes))
            results = sum(x.nbytes for x in (forward(), *training()))
            seconds = medians({"": training}, 1 if name == "survey" else settings.rounds)[""]
            costs.append((seconds, peak_bytes(training) - results))
        (seconds, memory), (more_seconds, more_memory) = costs
        table.rows.append([name, memory / MIB, more_seconds / seconds, more_memory / memory])
    yield table
