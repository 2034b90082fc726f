"""Builds generated device code into a cubin or PTX, with NVRTC or else with nvcc."""

import functools
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import cuda
from .cache import Made, find_or_make, is_set, slot_for
from .errors import BuildError
from .lock import Heartbeat
from .nvrtc import STANDARD_LIBRARY, Nvrtc, find_nvrtc
from .paths import include_path
from .toolchain import find_compiler, find_nvcc, identify, pip_command

_SOURCE, _IMAGE = "kernel.cu", "kernel.image"


class Nvcc:
    """For a machine that has a toolkit and no NVRTC, as one that only builds wheels may."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.version, self.architectures = cuda.describe_nvcc(path)
        self.name = f"nvcc {self.version[0]}.{self.version[1]}"

    def compile(self, source: Path, headers: Mapping[str, str], flags: Sequence[str]) -> bytes:
        kind = "-ptx" if any(flag.startswith("-arch=compute") for flag in flags) else "-cubin"
        host = cuda.host_compiler_flags(find_compiler(), [])
        output = source.with_name(_IMAGE)
        command = [self.path, kind, *flags, *host, f"-I{include_path()}", source, "-o", output]
        result = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise BuildError(result.stdout + result.stderr)
        return output.read_bytes()


_load_nvrtc = functools.cache(Nvrtc)


def device_compiler() -> Nvrtc | Nvcc:
    if path := find_nvrtc():
        return _load_nvrtc(path)
    try:
        return Nvcc(find_nvcc())
    except BuildError:
        raise BuildError(
            "found neither NVRTC, which comes with PyTorch's builds for CUDA, nor nvcc. Install "
            f"it: {pip_command('nvrtc')}"
        ) from None


@functools.cache
def _headers() -> dict[str, str]:
    """Ours that device code includes, by name."""
    texts: dict[str, str] = {}
    pending = ["torch_ops/detail/cuda.h", STANDARD_LIBRARY]
    while pending:
        if (name := pending.pop()) not in texts:
            texts[name] = Path(include_path(), name).read_text()
            pending += re.findall(r"^#include <(torch_ops/.+)>", texts[name], re.MULTILINE)
    return texts


def build_device_code(subject: str, text: str, target: str, verbose: bool = False) -> bytes:
    """Raises `BuildError`, and remembers no failure."""
    try:
        compiler = device_compiler()
    except BuildError as error:
        raise BuildError(f"could not build {subject}: {error}") from None
    flags = [f"-arch={target}", "-std=c++17", "-fmad=false"]
    flags += ["-lineinfo"] if is_set("TORCH_OPS_DEBUG") else []
    made: list[bytes] = []

    def make(folder: Path, heartbeat: Heartbeat) -> Made:
        if verbose:
            print(f"torch-ops: {compiler.name} {' '.join(flags)} ({subject})", file=sys.stderr)
        (folder / _SOURCE).write_bytes(text.encode(errors="surrogateescape"))
        try:
            made.append(compiler.compile(folder / _SOURCE, _headers(), flags))
        except BuildError as error:
            raise BuildError(f"could not build {subject} with {compiler.name}:\n{error}") from None
        (folder / _IMAGE).write_bytes(made[0])
        return Made([_IMAGE, _SOURCE], {"inputs": {}})

    tool = [compiler.name, identify([compiler.path])]
    slot = slot_for(subject, [text, flags, tool, _headers()])
    entry = find_or_make(slot, subject, make, lambda record: True)
    try:
        return made[0] if made or entry is None else (entry / _IMAGE).read_bytes()
    except FileNotFoundError:  # the cache was cleared just now
        return build_device_code(subject, text, target, verbose)
