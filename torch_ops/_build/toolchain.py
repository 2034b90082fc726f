"""Finds the compilers and ninja, and tells one compiler from another without starting it."""

import contextlib
import hashlib
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from .errors import BuildError
from .pytorch import pytorch_cuda_version

COMPILER_REMEDY = (
    "Install GCC 11+ or Clang 14+ (on Debian or Ubuntu: apt install g++), or set CXX to one."
)
_LARGEST_SCRIPT = 1 << 16


def _which(name: str, extra_folders: Sequence[str] = ()) -> str | None:
    found = shutil.which(name, path=os.pathsep.join([*extra_folders, *os.get_exec_path()]))
    return found and os.path.abspath(found)


def _command_from(variable: str, what: str, remedy: str) -> list[str]:
    """The words of a variable that names a compiler, perhaps after a wrapper. Empty if unset."""
    setting = os.environ.get(variable, "").strip()
    try:
        words = [setting] if _which(setting) else shlex.split(setting)
    except ValueError as error:
        raise BuildError(f"{variable}={setting!r} is not a command: {error}.") from None
    if words and not _which(words[0]):
        raise BuildError(f"found no {what} {words[0]!r}, which {variable} names. {remedy}")
    return [_which(word) or word for word in words]


def nvcc_command(nvcc: str) -> list[str]:
    """What compiles a `.cu` file. As in PyTorch, `PYTORCH_NVCC` replaces it but not its toolkit."""
    return _command_from("PYTORCH_NVCC", "CUDA compiler", "Correct it, or unset it.") or [nvcc]


def find_compiler() -> list[str]:
    """The command that runs the C++ compiler. `CXX` may hold a wrapper, as in `ccache g++`."""
    if chosen := _command_from("CXX", "C++ compiler", COMPILER_REMEDY):
        return chosen
    for name in ("c++", "g++", "clang++"):
        if found := _which(name):
            return [found]
    raise BuildError(f"found no C++ compiler (c++, g++ or clang++) on PATH. {COMPILER_REMEDY}")


def is_gcc(command: Sequence[str]) -> bool:
    names = [os.path.basename(os.path.realpath(word)) for word in command if os.path.isabs(word)]
    return any("g++" in name and "clang" not in name for name in names)


def find_ninja() -> str:
    """The environment's own ninja, whether or not the environment is activated."""
    folders = [os.path.join(prefix, "bin") for prefix in (sys.prefix, sys.base_prefix)]
    with contextlib.suppress(ImportError):  # conda's ninja is a program with no Python package
        from ninja import BIN_DIR

        folders.insert(0, BIN_DIR)
    if found := _which("ninja", [*filter(None, folders)]):
        return found
    raise BuildError(f"found no ninja. Install it: {sys.executable} -m pip install ninja")


def cuda_home() -> str | None:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")


def nvidia_wheel_folders() -> list[Path]:
    wheels = find_spec("nvidia")
    return [*map(Path, wheels.submodule_search_locations or [])] if wheels else []


def pip_command(parts: str) -> str:
    """Installs those parts of one release of CUDA: mixed ones refuse each other's headers."""
    return f'pip install "cuda-toolkit[{parts}]=={pytorch_cuda_version() or "13.0"}.*"'


def nvcc_remedy() -> str:
    version = pytorch_cuda_version()
    remedy = f"Install the toolkit of CUDA {version or '12 or 13'} and set CUDA_HOME to its folder"
    # The wheels of CUDA 12 hold only a part of the compiler.
    has_wheel = version is None or int(version.partition(".")[0]) >= 13
    return f"{remedy}, or: {pip_command('nvcc,cccl,cudart')}" if has_wheel else f"{remedy}."


def find_nvcc() -> str:
    """Looks under `CUDA_HOME` or `CUDA_PATH`, else on PATH, in /usr/local and in wheels."""
    if home := cuda_home():
        found = _which(os.path.join(home, "bin", "nvcc"))
    else:
        folders = nvidia_wheel_folders()
        in_wheels = [str(nvcc) for folder in folders for nvcc in folder.glob("cu*/bin/nvcc")]
        candidates = ["nvcc", "/usr/local/cuda/bin/nvcc", *sorted(in_wheels, reverse=True)]
        found = next(filter(None, map(_which, candidates)), None)
    if found:
        return found
    where = f"in {home}/bin" if home else "on PATH"
    raise BuildError(f"found no nvcc {where}, and a .cu file needs it. {nvcc_remedy()}")


def _describe_program(path: str) -> tuple[str, int, int | str]:
    real = os.path.realpath(path)
    status = os.stat(real)
    if status.st_size > _LARGEST_SCRIPT or not os.access(real, os.R_OK):
        return real, status.st_size, status.st_mtime_ns
    with open(real, "rb") as script:
        return real, status.st_size, hashlib.sha256(script.read()).hexdigest()


def identify(command: Sequence[str]) -> list[object]:
    """A value that changes when the compiler that `command` runs is upgraded or replaced."""
    identity: list[object] = []
    for word in command:
        if not os.path.isabs(word) or not os.path.isfile(word):
            identity.append(word)
            continue
        # A wrapper that poses as the compiler runs the next program of its name on PATH.
        namesakes = (os.path.join(folder, os.path.basename(word)) for folder in os.get_exec_path())
        programs = [word, *filter(os.path.isfile, namesakes)]
        identity.extend(dict.fromkeys(map(_describe_program, programs)))
    return identity
