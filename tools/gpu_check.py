"""`make gpu-check`: builds the checkout, runs the tests that take a device, and the benchmark.

It uses the PyTorch of the Python that runs it, and installs nothing. The most telling checks come
first, and report.md is written again after each, so a run that is cut short still leaves one.
"""

import argparse
import contextlib
import math
import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STEPS = ("build", "tests", "benchmark")
FIRST_TESTS = ["tests/cuda/test_devices.py"]
LOOP_TESTS = ["tests/formulas/test_recurrences.py", "tests/formulas/test_products.py"]
SECONDS_TO_STOP = 10


@dataclass
class Check:
    name: str
    step: str
    arguments: list[str]
    share: float = 1  # of the time that is left when it starts
    verdict: str = "not reached"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--minutes", type=float, default=9.5, help="for the whole run; or inf")
    parser.add_argument("--quick", action="store_true", help="no slow tests, and a tiny benchmark")
    parser.add_argument("--tests", nargs="+", default=[], metavar="PATH", help="default: all")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD", help="default: all")
    parser.add_argument(
        "--logs", type=Path, default=ROOT / "build" / "gpu-check", help="gets a file for each check"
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


def checks_for(arguments: argparse.Namespace) -> list[Check]:
    on_gpu = arguments.device == "cuda"

    def tests(name: str, paths: list[str], share: float, slow: bool = False) -> Check:
        # A test that takes the `device` fixture has the mark "cuda" on a GPU, and "cpu" in its id.
        marks = f"{'' if on_gpu else 'not '}cuda and {'' if slow else 'not '}slow"
        command = ["-m", "pytest", "-q", "-rfEs", "--tb=short", "-m", marks, *paths]
        command += [] if on_gpu else ["-k", "cpu"]
        if find_spec("xdist"):
            command += ["-n", "logical", "--maxprocesses=16", "--dist=worksteal"]
        return Check(name, "tests", command, share)

    benchmark = ["benchmarks/run.py", "--device", arguments.device]
    benchmark += [] if on_gpu else ["--sections", "workloads"]
    benchmark += ["--quick", "--rounds", "1"] if arguments.quick else []
    benchmark += ["--only", *arguments.only] if arguments.only else []
    others = arguments.tests or [f"--ignore={path}" for path in FIRST_TESTS + LOOP_TESTS]
    early = [tests("constructs-streams-graphs", FIRST_TESTS, 0.35)]
    early += [tests("scans-products", LOOP_TESTS, 0.25)]
    checks = [
        Check("build", "build", ["-m", "torch_ops._build.native"]),
        Check("doctor", "tests", ["-m", "torch_ops", "doctor"], 0.2),
        *([] if arguments.tests else early),
        Check("benchmark", "benchmark", benchmark, 0.6),
        tests("other-tests", others, 1),
        *([] if arguments.quick else [tests("slow-tests", arguments.tests, 1, slow=True)]),
    ]
    return [check for check in checks if check.step in arguments.steps]


def stop(process: subprocess.Popen[bytes]) -> None:
    """After an interrupt, pytest still reports the failures so far."""
    os.killpg(process.pid, signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_STOP)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def run(check: Check, log: Path, seconds: float) -> None:
    print(f"== {check.name}: python {shlex.join(check.arguments)}", flush=True)
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    start = time.monotonic()
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [sys.executable, *check.arguments],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": search_path, "PYTHONUNBUFFERED": "1"},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
    ):
        try:
            status = process.wait(None if math.isinf(seconds) else seconds)
            collected_nothing = status == 5 and "pytest" in check.arguments
            check.verdict = "FAILED" if status and not collected_nothing else "passed"
        except subprocess.TimeoutExpired:
            pass
        finally:
            if process.poll() is None:
                stop(process)
    if check.verdict == "cut short" and "\nFAILED " in log.read_text(errors="replace"):
        check.verdict = "FAILED, and cut short"
    check.verdict += f" in {time.monotonic() - start:.0f} s"
    print(f"== {check.name} {check.verdict}; see {log}", flush=True)


def write_report(machine: str, checks: list[Check], logs: Path) -> None:
    lines = [f"# {machine}", "", *(f"- {check.name}: {check.verdict}" for check in checks)]
    for check in checks:
        if (log := logs / f"{check.name}.log").exists():
            last = log.read_text(errors="replace").splitlines()[
                -5 if check.step == "build" else -80 :
            ]
            lines += ["", f"## {check.name}", "", "```", *last, "```"]
    (logs / "report.md").write_text("\n".join(lines) + "\n")


def main() -> None:
    arguments = parse_arguments()
    deadline = time.monotonic() + 60 * arguments.minutes - SECONDS_TO_STOP
    print(machine := describe_machine(arguments.device))
    checks, logs = checks_for(arguments), arguments.logs
    logs.mkdir(parents=True, exist_ok=True)
    for check in checks:
        (logs / f"{check.name}.log").unlink(missing_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for check in checks:
            if (left := deadline - time.monotonic()) <= 0:
                break
            check.verdict = "cut short"  # until it ends
            write_report(machine, checks, logs)
            run(check, logs / f"{check.name}.log", check.share * left)
            if check.step == "build" and not check.verdict.startswith("passed"):
                break
    finally:
        write_report(machine, checks, logs)
        print(f"== the report is {logs / 'report.md'}")
    if failed := [check.name for check in checks if check.verdict.startswith("FAILED")]:
        sys.exit(f"failed: {', '.join(failed)}")
    if unfinished := [check.name for check in checks if not check.verdict.startswith("passed")]:
        print(f"no failure so far, but no time was left for all of: {', '.join(unfinished)}")


if __name__ == "__main__":
    main()
