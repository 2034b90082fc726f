"""Writes `build.ninja` and runs it."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .errors import BuildError
from .lock import Heartbeat
from .templates import render
from .toolchain import find_ninja

# Lists of folders that compilers search. They shape the code as flags do.
SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH")
_POLL_SECONDS = 0.002
_PATIENCE_SECONDS = 5.0
_LONGEST_MESSAGE = 20_000


@dataclass(frozen=True)
class Step:
    """One run of a compiler or linker. Relative paths start at the build folder."""

    rule: Literal["compile", "link"]
    output: str
    inputs: Sequence[str]
    tool: Sequence[str]
    flags: Sequence[str]
    after: Sequence[str] = ()  # outputs of other steps that the flags name


def search_paths() -> dict[str, list[str]]:
    """The compilers' search paths that are set, made absolute since builds run elsewhere."""
    return {
        name: [os.path.abspath(folder) for folder in os.environ[name].split(os.pathsep)]
        for name in SEARCH_PATHS
        if os.environ.get(name)
    }


def write_ninja(folder: Path, steps: Sequence[Step], incremental: bool = False) -> None:
    """With `incremental`, ninja reads and deletes the dependency files. Otherwise we read them."""
    text = render("build.ninja.jinja", steps=steps, incremental=incremental)
    (folder / "build.ninja").write_bytes(os.fsencode(text))


def job_count() -> int:
    jobs = os.environ.get("MAX_JOBS", "")
    return int(jobs) if jobs.isdecimal() and int(jobs) > 0 else len(os.sched_getaffinity(0))


def ninja_command(folder: Path) -> list[str]:
    return [find_ninja(), "-C", str(folder), "-j", str(job_count())]


def run_ninja(folder: Path, subject: str, verbose: bool, heartbeat: Heartbeat) -> None:
    """Builds `folder`, calling `heartbeat` meanwhile. A failure raises `BuildError`."""
    environment = {name: os.pathsep.join(folders) for name, folders in search_paths().items()}
    # The compiler's temporary files then go when the folder does, even after a kill.
    environment |= {"TMPDIR": ".", "NINJA_STATUS": "[%f/%t] "}
    environment["CLICOLOR_FORCE"] = "0"  # Jupyter sets it, and colour would hide ninja's own lines
    # A file, not a pipe: a child forked meanwhile would hold a pipe open for as long as it lives.
    with open(folder / "build.log", "w+b") as log:
        process = subprocess.Popen(
            [*ninja_command(folder), *(["-v"] if verbose else [])],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | environment,
            close_fds=False,  # selects posix_spawn, which runs no fork handlers
        )
        try:
            _wait(process, subject, heartbeat)
        finally:
            _stop(process)
        log.seek(0)
        output = log.read().decode(errors="backslashreplace")
    if verbose:
        print(output, end="", file=sys.stderr)
    if process.returncode:
        raise BuildError(f"could not build {subject}:\n{_diagnosis(output, folder)}")


def _wait(process: subprocess.Popen[bytes], subject: str, heartbeat: Heartbeat) -> None:
    start, announced = time.monotonic(), False
    while process.poll() is None:
        heartbeat()
        if not announced and time.monotonic() - start > _PATIENCE_SECONDS:
            print(f"torch-ops: compiling {subject}. Later runs use the cache.", file=sys.stderr)
            announced = True
        time.sleep(0.05 if announced else _POLL_SECONDS)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ends a build that was interrupted. ninja passes the signal on to its compilers."""
    process.terminate()
    try:
        process.wait(timeout=1.5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _is_full(folder: Path) -> bool:
    try:
        return shutil.disk_usage(folder).free < 1 << 20
    except OSError:
        return False


def _diagnosis(output: str, folder: Path) -> str:
    """The tools' own words, without ninja's progress lines and its echo of the failed command."""
    kept = []
    lines = iter(output.splitlines())
    for line in lines:
        if line.startswith("FAILED: "):
            next(lines, None)
        elif not re.match(r"\[\d+/\d+\] |ninja: (Entering|build stopped: subcommand)", line):
            kept.append(line)
    text = "\n".join(kept).strip() or "the compiler failed without a message"
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[:_LONGEST_MESSAGE]}\n... (pass verbose=True for the rest)"
    if re.search(r"\bKilled\b|code=137|out of memory|memory exhausted", output):
        text += "\nThe compiler was killed or ran out of memory. Free some, or set MAX_JOBS=1."
    # A full disk may have had no room for the message either.
    if _is_full(folder) or re.search("No space left on device|Disk quota exceeded", output):
        text += (
            "\nThe disk is full. Make room, or set TORCH_OPS_CACHE_DIR to a folder on another disk."
        )
    return text
