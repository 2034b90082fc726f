"""Times this checkout's operators beside another checkout's, which must be built.

    PYTHONPATH=. python benchmarks/against.py ../released [--only heat ...]

Each runs in a process of its own, and the two take turns.
"""

import argparse
import multiprocessing
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch
from held_out import HELD_OUT
from measure import Call, forward, geometric_mean, medians, reuse_freed_memory, training
from report import Table, operator
from tuning import TUNING
from workloads import WORKLOADS, make

import torch_ops as to

OPERATORS = WORKLOADS | HELD_OUT | TUNING
MODES = ("forward", "training")

prepared: dict[str, Call] = {}  # in each worker


def prepare(name: str) -> None:
    torch.manual_seed(0)
    op, inputs = operator(OPERATORS[name]), make(OPERATORS[name].timed)
    seed = torch.randn_like(op(*inputs))
    prepared.update(forward=forward(op, inputs), training=training(op, inputs, seed))


def seconds(mode: str) -> float:
    return medians({mode: prepared[mode]}, rounds=1)[mode]


@contextmanager
def worker(checkout: Path) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool:
        sys.path.insert(0, str(checkout))  # a spawned process inherits this
        pool.submit(reuse_freed_memory).result()
        sys.path.pop(0)
        assert Path(pool.submit(imported_from).result()).is_relative_to(checkout)
        yield pool


def imported_from() -> str:
    return to.__file__


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", nargs="+", choices=OPERATORS, default=OPERATORS, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()

    table = Table("The other checkout's time over this one's", ["operator", *MODES], [])
    with (
        worker(Path(__file__).resolve().parents[1]) as ours,
        worker(arguments.other.resolve()) as other,
    ):
        for name in arguments.only:
            for pool in (ours, other):
                pool.submit(prepare, name).result()
            row: list[str | float] = [name]
            for mode in MODES:
                turns = (
                    other.submit(seconds, mode).result() / ours.submit(seconds, mode).result()
                    for _ in range(arguments.rounds)
                )
                row.append(statistics.median(turns))
            table.rows.append(row)
    means = (f"{geometric_mean(table.column(mode)):.3f} {mode}" for mode in MODES)
    table.summary = f"Geometric mean {', '.join(means)}."
    print(table.markdown())


if __name__ == "__main__":
    main()
