"""Pointwise formulas heavy in one function, with a parameter broadcast along each axis in turn."""

import dataclasses
from collections.abc import Callable, Iterator

import torch
from measure import geometric_mean
from report import Settings, Table
from speed import race
from workloads import Workload

import torch_ops as to

FUNCTIONS = ("exp", "log", "sin", "tanh", "atan", "erf")
TIMED, SMALL = (32, 64, 512), (2, 3, 37)


@dataclasses.dataclass(frozen=True)
class Named(Workload):
    name: str

    def define(self, lib: to.Library) -> to.Op:
        return lib.formula(self.formula, name=self.name)


def heavy_in(function: Callable) -> Callable:
    """Both the formula and its plain version. The function's arguments lie in (0, 1]."""

    def heavy(x, p):
        y = 1 / (1 + (x * p) ** 2)
        return x * function(y) + p * function(y * y)

    return heavy


def broadcasts(settings: Settings) -> Iterator[Table]:
    axes = range(len(TIMED))
    table = Table("Training with a broadcast parameter", ["function", *(f"axis {k}" for k in axes)])
    shape = SMALL if settings.quick else TIMED
    for name in FUNCTIONS:
        if settings.only and name not in settings.only:
            continue
        heavy = heavy_in(getattr(torch, name))
        row: list[str | float] = [name]
        for axis in axes:
            shapes = [shape, (*shape[:axis], 1, *shape[axis + 1 :])]
            workload = Named(heavy, heavy, None, None, shapes, shapes, f"{name}_along_{axis}")
            _, training = race(workload.name, workload, settings.inputs(workload), settings.rounds)
            row.append(training[-1])
        table.rows.append(row)
    if ratios := [ratio for k in axes for ratio in table.column(f"axis {k}")]:
        table.summary = f"Geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}."
    yield table
