"""`python -m torch_ops doctor`: tries each part of the toolchain, and gives a fix for each lack."""

import ctypes
import platform
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from .._build import VERSION, BuildError, BuildRequest, best_level, load_library, native
from .._build.cache import is_set
from .._build.gpus import visible_gpus
from .._build.paths import PACKAGE
from .._build.pytorch import python_include
from .._build.store import Store, cache_root, format_size, size_limit
from .._build.toolchain import COMPILER_REMEDY, find_compiler, find_ninja
from . import cuda_doctor
from .cache import empty_cache

_OLDEST_COMPILER = {"Clang": 14, "GCC": 11}
_PROBE = """#include <torch_ops/kernel.h>
extern "C" __attribute__((visibility("default"))) int probe() { return TORCH_OPS_ABI_VERSION; }
"""


def _output(command: Sequence[str]) -> str:
    try:
        result = subprocess.run(command, input=b"", capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{command[0]} does not run: {error}. Reinstall it.") from None
    if result.returncode:
        words = result.stderr.decode(errors="replace").strip()
        raise BuildError(f"{' '.join(command)} failed: {words or 'no message'}. Reinstall it.")
    return result.stdout.decode(errors="replace")


def _runtime() -> str:
    if problem := native.mismatch():
        return f"{VERSION} in {PACKAGE}; {problem}, so its runtime is built once, at first use"
    return f"{VERSION} in {PACKAGE}"


def _pytorch() -> str:
    threads = torch.get_num_threads()
    return f"{torch.__version__} on Python {platform.python_version()}, {threads} threads"


def _compiler() -> str:
    command = find_compiler()
    macros = _output([*command, "-dM", "-E", "-x", "c++", "-"])
    family, macro = ("Clang", "__clang_major__") if "__clang__" in macros else ("GCC", "__GNUC__")
    version = re.search(rf"{macro} (\d+)", macros)
    if version is None or int(version[1]) < _OLDEST_COMPILER[family]:
        found = f"{family} {version[1]}" if version else "neither GCC nor Clang"
        raise BuildError(f"{' '.join(command)} is {found}. {COMPILER_REMEDY}")
    return f"{family} {version[1]}, {' '.join(command)}"


def _ninja() -> str:
    return f"{_output([find_ninja(), '--version']).strip()}, {find_ninja()}"


def _cache() -> str:
    store = Store(cache_root())
    try:
        with store.private_folder():
            pass
    except OSError as error:
        raise BuildError(
            f"cannot write to {cache_root()} ({error.strerror}). "
            "Set TORCH_OPS_CACHE_DIR to a folder that can be written."
        ) from None
    used = format_size(sum(entry.size for entry in store.entries()))
    return f"{cache_root()}, {used} of {format_size(size_limit())}"


def _trial_build() -> str:
    if is_set("TORCH_OPS_NO_JIT"):
        return "not tried, since TORCH_OPS_NO_JIT is set"
    with empty_cache():
        start = time.perf_counter()
        load_library(BuildRequest("probe", {"probe.cpp": _PROBE}), ctypes.CDLL).probe()
        return f"compiled, linked and loaded in {time.perf_counter() - start:.2f} s"


def _python_headers() -> str:
    if not (Path(python_include()) / "Python.h").exists():
        raise BuildError("to.load needs them (on Debian or Ubuntu: apt install python3-dev).")
    return python_include()


def doctor() -> int:
    """Prints one line for each check, and returns 1 if something that is needed is missing."""
    checks: list[tuple[str, Callable[[], str], bool]] = [
        ("torch-ops", _runtime, True),
        ("PyTorch", _pytorch, True),
        ("CPU", lambda: f"{platform.machine()}, kernels use {best_level().name}", True),
        ("compiler", _compiler, True),
        ("ninja", _ninja, True),
        ("cache", _cache, True),
        ("trial build", _trial_build, True),
        ("Python headers", _python_headers, False),
        ("GPU", cuda_doctor.gpus, False),
        ("CUDA formulas", cuda_doctor.formulas, bool(visible_gpus())),
        (".cu files", cuda_doctor.sources, False),
    ]
    failed = False
    for name, check, needed in checks:
        try:
            verdict, detail = "ok", check()
        except BuildError as error:
            verdict, detail = "FAILED" if needed else "absent", str(error)
            failed |= needed
        print(f"{verdict:<7}{name:<16}{detail}")
    return int(failed)
