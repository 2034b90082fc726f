"""Times the workloads' kernels from a wheel against those built just in time.

Each kind runs in a process of its own, since one process would share their kernels. The two take
turns. The wheel's process can neither build nor read the cache.
"""

import argparse
import functools
import importlib
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from measure import Call, forward, geometric_mean, medians, reuse_freed_memory, training
from report import Settings, Table
from speed import check
from workloads import WORKLOADS

MODES = ("forward", "forward + backward")
SETUP = """
import torch
from setuptools import setup
from torch_ops.packaging import BuildExtension, Extension

setup(
    name="shipped",
    packages=["shipped"],
    ext_modules=[Extension("shipped._kernels", "shipped:lib", dtypes=[torch.float32])],
    cmdclass={"build_ext": BuildExtension},
)
"""
MODULE = """
import torch_ops as to
from .workloads import WORKLOADS

lib = to.Library("shipped")
for name in {names}:
    WORKLOADS[name].define(lib)
"""


def install(names: list[str], source: Path, site: Path) -> None:
    """Writes a package of those workloads in `source`, and installs its wheel in `site`."""
    (source / "shipped").mkdir(parents=True)
    (source / "setup.py").write_text(SETUP)
    (source / "shipped/__init__.py").write_text(MODULE.format(names=names))
    shutil.copy(Path(__file__).with_name("workloads.py"), source / "shipped")
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--use-pep517"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", site, source]
    subprocess.run(command, check=True)


def start_worker(folder: Path, environment: dict[str, str]) -> None:
    reuse_freed_memory()
    os.environ.update(environment)
    sys.path.insert(0, str(folder))


@functools.lru_cache(maxsize=1)
def checked_calls(name: str, settings: Settings) -> dict[str, Call]:
    torch.manual_seed(0)
    op = getattr(importlib.import_module("shipped").lib, name)
    inputs = settings.inputs(WORKLOADS[name])
    check(name, op, WORKLOADS[name].plain, inputs)
    seed = torch.randn_like(op(*inputs))
    return dict(zip(MODES, (forward(op, inputs), training(op, inputs, seed))))


def take_turn(name: str, settings: Settings) -> dict[str, float]:
    return medians(checked_calls(name, settings), rounds=1)


def measure(settings: Settings, folder: Path) -> list[Table]:
    names = list(settings.chosen(WORKLOADS))
    install(names, folder / "source", folder / "site")
    worker = functools.partial(
        ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), start_worker
    )
    no_builds = {"TORCH_OPS_NO_JIT": "1", "TORCH_OPS_CACHE_DIR": os.devnull}
    columns = ["workload", "just in time, ms", "wheel, ms", "ratio"]
    tables = [Table(f"Prebuilt kernels, {mode}", columns) for mode in MODES]
    with worker((folder / "source", {})) as jit, worker((folder / "site", no_builds)) as wheel:
        for name in names:
            rounds = [
                [process.submit(take_turn, name, settings).result() for process in (jit, wheel)]
                for _ in range(settings.rounds)
            ]
            for mode, table in zip(MODES, tables):
                built, shipped = (
                    1e3 * statistics.median(turn[mode] for turn in turns) for turns in zip(*rounds)
                )
                table.rows.append([name, built, shipped, shipped / built])
    for table in tables:
        ratios = table.column("ratio")
        table.summary = f"Geometric mean {geometric_mean(ratios):.2f}, most {max(ratios):.2f}."
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=(), choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=21, help="turns that each contender gets")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to try the script")
    options = parser.parse_args()
    settings = Settings(options.rounds, tuple(options.only), options.quick)
    with tempfile.TemporaryDirectory() as folder:
        for table in measure(settings, Path(folder)):
            print(table.markdown())


if __name__ == "__main__":
    main()
