"""What a section of the benchmark is given, and the table that it returns."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from workloads import GPU_INPUTS, Input, Workload, make

import torch_ops as to


@dataclass(frozen=True)
class Settings:
    rounds: int
    only: tuple[str, ...]  # the workloads to run; all if empty
    quick: bool  # small inputs: shows that the benchmark runs, and measures nothing
    device: torch.device = torch.device("cpu")

    def chosen(self, workloads: Mapping[str, Workload], *names: str) -> dict[str, Workload]:
        """Those of `names`, or of all the workloads, that were asked for."""
        return {n: workloads[n] for n in names or workloads if n in self.only or not self.only}

    def shapes(self, workload: Workload) -> list[Input]:
        if self.quick:
            return workload.small
        if self.device.type == "cuda":
            return GPU_INPUTS.get(workload.formula, workload.timed)
        return workload.timed

    def inputs(self, workload: Workload) -> list[torch.Tensor]:
        # Not the default device: that puts a Python hook in every call that is timed.
        with self.device:
            return make(self.shapes(workload))


@functools.cache
def _library(module: str) -> to.Library:
    return to.Library(f"benchmark_{module.strip('_')}")


def operator(workload: Workload) -> to.Op:
    return workload.define(_library(workload.formula.__module__))


@functools.cache
def compiled(plain: Callable) -> Callable:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not torch.cuda.is_initialized() and not pick_vec_isa():
        raise SystemExit("torch.compile found no vector instructions, and would be no fair peer")
    torch._dynamo.config.recompile_limit = 64
    return torch.compile(plain, dynamic=False, fullgraph=True)


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str | float]] = field(default_factory=list)
    summary: str = ""

    def column(self, name: str) -> list[float]:
        return [float(row[self.columns.index(name)]) for row in self.rows]

    def markdown(self) -> str:
        def spell(cell: str | float) -> str:
            if isinstance(cell, str):
                return cell
            return f"{cell:.0f}" if cell >= 100 else f"{cell:#.3g}"

        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        body = "\n".join("| " + " | ".join(map(spell, line)) + " |" for line in lines)
        return "\n\n".join(filter(None, [f"### {self.title}", body, self.summary])) + "\n"
