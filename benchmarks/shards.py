"""Stencils that are sharded along their first axis, over gloo on the loopback address."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
import torch.distributed as dist
from measure import Call, forward, peak_bytes, reuse_freed_memory, training
from report import Settings, Table
from workloads import WORKLOADS

import torch_ops as to

GRIDS = {"heat": (4096, 4096), "wave": (256, 256, 256)}
HALOS = {"heat": 1, "wave": 4}


class Problem:
    def __init__(self, name: str, is_quick: bool) -> None:
        from torch.distributed.tensor import init_device_mesh

        workload = WORKLOADS[name]
        define = to.Library(f"sharded_{name}").formula
        self.op = define(workload.shapes, boundary=workload.boundary, sharded=True)(
            workload.formula
        )
        self.grid = [size // 8 if is_quick else size for size in GRIDS[name]]
        self.halo, self.count = HALOS[name], len(workload.timed)
        self.mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        self.own_rows = self.grid[0] // dist.get_world_size()

    def fields(self, rows: int) -> list[torch.Tensor]:
        """The inputs, and then a gradient for the output."""
        shape = rows, *self.grid[1:]
        return [torch.rand(shape, requires_grad=k < self.count) for k in range(self.count + 1)]

    def shards(self) -> list[torch.Tensor]:
        from torch.distributed.tensor import DTensor, Shard

        spread = lambda x: DTensor.from_local(x.detach(), self.mesh, [Shard(0)])
        return [spread(x).requires_grad_(x.requires_grad) for x in self.fields(self.own_rows)]

    def calls(self, fields: list[torch.Tensor]) -> tuple[Call, Call]:
        return forward(self.op, fields[:-1]), training(self.op, fields[:-1], fields[-1])

    def by_hand(self) -> tuple[Call, Call]:
        """Each field is allocated with its halos, so nothing is copied. There are two ranks."""
        fields, k, peer = self.fields(self.own_rows + 2 * self.halo), self.halo, 1 - dist.get_rank()
        step, both_ways = self.calls(fields)
        u = fields[0].detach()
        received = torch.empty_like(u[: 2 * k]).split(k)

        def swap(sent: tuple[torch.Tensor, ...], taken: tuple[torch.Tensor, ...]) -> None:
            requests = [dist.irecv(rows, peer, tag=tag) for tag, rows in enumerate(taken)]
            requests += [dist.isend(rows, peer, tag=tag) for tag, rows in enumerate(sent)]
            for request in requests:
                request.wait()

        def fetch() -> None:
            swap((u[k : 2 * k], u[-2 * k : -k]), (u[-k:], u[:k]))

        def train() -> None:
            fetch()
            gradient = both_ways()[0]
            swap((gradient[-k:], gradient[:k]), received)
            gradient[k : 2 * k] += received[0]
            gradient[-2 * k : -k] += received[1]

        return lambda: (fetch(), step()), train


def _milliseconds(calls: Mapping[str, Call], rounds: int) -> list[float]:
    """Every rank makes as many calls, and a turn lasts until the slowest has finished."""
    repeats = 5
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            dist.barrier()
            samples[name].append((time.perf_counter() - start) / repeats * 1e3)
    return [statistics.median(times) for times in samples.values()]


def _speed(name: str, settings: Settings) -> list[list]:
    reuse_freed_memory()
    problem, rows = Problem(name, settings.quick), []
    is_first = dist.get_rank() == 0
    alone = problem.calls(problem.fields(problem.grid[0])) if is_first else [lambda: None] * 2
    modes = zip(("forward", "training"), alone, problem.by_hand(), problem.calls(problem.shards()))
    for mode, *calls in modes:
        one, hand, ours = _milliseconds(dict(zip(("one", "hand", "ours"), calls)), settings.rounds)
        rows.append([f"{name}, {mode}", one, hand, ours, one / ours, hand / ours])
    return rows


def _memory(name: str, settings: Settings) -> list[list]:
    problem = Problem(name, settings.quick)
    peaks = torch.tensor(peak_bytes(lambda: problem.calls(problem.shards())[1]()) / 2**20)
    dist.all_reduce(peaks, dist.ReduceOp.MAX)
    if dist.get_rank() != 0:
        return []
    whole = peak_bytes(lambda: problem.calls(problem.fields(problem.grid[0]))[1]()) / 2**20
    return [[name, whole, peaks.item(), peaks.item() / whole]]


def _as_rank(rank: int, ranks: int, folder: Path, measure: Callable, settings: Settings) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    rows = [row for name in settings.chosen(WORKLOADS, *GRIDS) for row in measure(name, settings)]
    if rank == 0:
        torch.save(rows, folder / "rows")
    dist.barrier()
    dist.destroy_process_group()


def _on_ranks(ranks: int, measure: Callable, settings: Settings) -> list[list]:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_as_rank, (ranks, Path(folder), measure, settings), ranks)
        return torch.load(Path(folder) / "rows")


def shards(settings: Settings) -> list[Table]:
    times = ["One rank, ms", "Two by hand, ms", "Two, ms", "One / two", "By hand / ours"]
    peaks = ["One process, MiB", "One of four ranks, MiB", "Ratio"]
    return [
        Table("Ranks of one thread", ["Stencil", *times], _on_ranks(2, _speed, settings)),
        Table("The peak of a training step", ["Stencil", *peaks], _on_ranks(4, _memory, settings)),
    ]
