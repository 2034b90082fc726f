"""A tiny library to build, a compiler that can be watched and held, and light builder processes."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from torch_ops._build import BuildRequest, load_library
from torch_ops._build.toolchain import find_compiler

EXPORT = 'extern "C" __attribute__((visibility("default")))'

# The build machinery needs no PyTorch, which keeps tests with many processes quick.
PRELUDE = f"""
import ctypes, os, sys, time
from torch_ops._build import LEVELS, BuildError, BuildRequest, load_library

def answer(expression, prelude=""):
    text = prelude + '\\n{EXPORT} int answer() {{ return %s; }}' % expression
    request = BuildRequest("answer", {{"answer.cpp": text}}, level=LEVELS[-1])
    return load_library(request, ctypes.CDLL).answer()
"""


@pytest.fixture
def wait_until():
    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.01)

    return wait


@pytest.fixture
def answer(empty_cache):
    """Builds a function that returns a C++ expression, and calls it."""

    def build_and_call(expression, prelude="", **options):
        text = f"{prelude}\n{EXPORT} int answer() {{ return {expression}; }}"
        return load_library(
            BuildRequest("answer", {"answer.cpp": text}, **options), ctypes.CDLL
        ).answer()

    return build_and_call


class WatchedCompiler:
    """Logs each run. The first run of a step that is held waits, after its work, to be released."""

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "watched-c++"
        self._real = shlex.join(find_compiler())
        folder.mkdir()
        (folder / "log").touch()
        self.write()

    def write(self, flags="", before=""):
        self.path.write_text(
            f"""#!/bin/sh
            here={shlex.quote(str(self.folder))}
            case " $* " in *" -c "*) step=compile;; *) step=link;; esac
            echo $step >> "$here/log"
            {before}
            {self._real} {flags} "$@" || exit
            if mv "$here/hold-$step" "$here/held" 2>/dev/null; then
              echo $$ > "$here/pid.new" && mv "$here/pid.new" "$here/pid"
              while [ -e "$here/held" ]; do sleep 0.02; done
            fi
            """
        )
        self.path.chmod(0o755)

    @property
    def runs(self):
        return (self.folder / "log").read_text().split()

    @property
    def compilations(self):
        return self.runs.count("compile")

    def hold(self, step="compile"):
        (self.folder / f"hold-{step}").touch()

    def is_held(self):
        return (self.folder / "pid").exists()

    def held_run_is_alive(self):
        status = Path("/proc", (self.folder / "pid").read_text().strip(), "stat")
        return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"

    def release(self):
        (self.folder / "held").unlink(missing_ok=True)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    watched = WatchedCompiler(tmp_path / "compiler")
    monkeypatch.setenv("CXX", str(watched.path))
    yield watched
    watched.release()


@pytest.fixture
def builder(empty_cache):
    """Starts a process that runs code in which `answer` is defined."""
    started = []

    def start(code, launcher=(), **environment):
        process = subprocess.Popen(
            [*launcher, sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A suite started in the background would pass on its deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()
        process.stderr.close()


@pytest.fixture
def printed():
    """The words that a builder printed. It must succeed."""

    def finish(process):
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        return output.split()

    return finish


@pytest.fixture(scope="session")
def pip():
    """Runs pip on the paths given alone, with this environment's PyTorch and this checkout."""

    def run(action, *arguments):
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
        result = subprocess.run(
            [sys.executable, "-m", "pip", action, *offline, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0, result.stdout

    return run
