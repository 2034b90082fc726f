"""`make gpu-check`: builds the checkout, runs the tests that take a device, and the benchmark.

It uses the PyTorch of the Python that runs it, and installs nothing.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STEPS = ("build", "tests", "benchmark")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--quick", action="store_true", help="no slow tests, and a tiny benchmark")
    parser.add_argument("--tests", nargs="+", default=[], metavar="PATH", help="default: all")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD", help="default: all")
    parser.add_argument(
        "--logs", type=Path, default=ROOT / "build" / "gpu-check", help="gets a file for each step"
    )
    return parser.parse_args()


def describe_machine(device: str) -> str:
    """Exits, saying what is missing, if the check would otherwise pass by skipping everything."""
    if missing := [name for name in ("torch", "jinja2", "numpy", "pytest") if not find_spec(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}: install them first")
    import torch

    if torch.__version__ < "2.11":  # compares as a version
        sys.exit(f"expected PyTorch 2.11 or later, but found {torch.__version__}")
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(
            f"PyTorch {torch.__version__} sees no GPU. "
            "To try this script without one: make gpu-check ARGS='--device cpu'"
        )
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    return f"PyTorch {torch.__version__} on {name}"


def commands(arguments: argparse.Namespace) -> dict[str, list[str]]:
    # A test that takes the `device` fixture has the mark "cuda" on a GPU, and "cpu" in its id.
    marks = ["cuda" if arguments.device == "cuda" else "not cuda"]
    marks += ["not slow"] if arguments.quick else []
    tests = ["-m", "pytest", "-q", "-rfEs", "--tb=short", "-m", " and ".join(marks)]
    tests += arguments.tests
    tests += ["-k", "cpu"] if arguments.device == "cpu" else []
    if find_spec("xdist"):
        # nvcc takes most of the time, and a few files hold most of the tests.
        tests += ["-n", "logical", "--maxprocesses=16", "--dist=worksteal"]
    benchmark = ["benchmarks/run.py", "--device", arguments.device]
    benchmark += ["--sections", "workloads"] if arguments.device == "cpu" else []
    benchmark += ["--quick", "--rounds", "1"] if arguments.quick else []
    benchmark += ["--only", *arguments.only] if arguments.only else []
    return {"build": ["-m", "torch_ops._build.native"], "tests": tests, "benchmark": benchmark}


def run(step: str, arguments: list[str], log: Path) -> bool:
    print(f"== {step}: python {shlex.join(arguments)}", flush=True)
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    start = time.monotonic()
    with (
        log.open("wb") as copy,
        subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": search_path, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process,
    ):
        assert process.stdout is not None
        for line in process.stdout:
            for stream in (copy, sys.stdout.buffer):
                stream.write(line)
                stream.flush()
    verdict = "FAILED" if process.returncode else "passed"
    print(f"== {step} {verdict} in {time.monotonic() - start:.0f} s; see {log}", flush=True)
    return process.returncode == 0


def main() -> None:
    arguments = parse_arguments()
    print(describe_machine(arguments.device))
    arguments.logs.mkdir(parents=True, exist_ok=True)
    # Ctrl-C reaches the step too. Waiting for it keeps pytest's report of the failures so far.
    interrupted = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    failed = []
    for step, command in commands(arguments).items():
        if step in arguments.steps and not run(step, command, arguments.logs / f"{step}.log"):
            failed.append(step)
            if step == "build":
                break
        if interrupted.is_set():
            sys.exit(f"interrupted during: {step}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
