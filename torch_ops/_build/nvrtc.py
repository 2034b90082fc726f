"""NVRTC, the CUDA compiler that comes with PyTorch as a library."""

import ctypes
import ctypes.util
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .errors import BuildError
from .pytorch import pytorch_cuda_version, torch_folder
from .toolchain import cuda_home, nvidia_wheel_folders

STANDARD_LIBRARY = "torch_ops/detail/cuda/standard.h"


def _candidates() -> Iterator[Path]:
    """Those that were installed with PyTorch come first, the newest ahead."""
    wheels = [path for folder in nvidia_wheel_folders() for path in folder.glob("cu*/lib")]
    toolkits = [Path(home, lib) for home in (cuda_home(), "/usr/local/cuda") if home for lib in ("lib64", "lib")]
    folders = [*sorted(wheels), torch_folder() / "lib", Path(sys.prefix, "lib"), *toolkits]
    for folder in folders:
        yield from sorted(folder.glob("libnvrtc.so.[0-9]*"), reverse=True)


def find_nvrtc() -> str | None:
    """One of PyTorch's own major version if there is one, since the driver is known to take that."""
    found = list(_candidates())
    major = (pytorch_cuda_version() or "").partition(".")[0]
    matching = [path for path in found if path.name.split(".")[2] == major]
    return next(map(os.fspath, matching + found), None) or _on_loader_path()


@functools.cache
def _on_loader_path() -> str | None:
    return ctypes.util.find_library("nvrtc")


def _strings(words: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(words))(*(word.encode(errors="replace") for word in words))


class Nvrtc:
    def __init__(self, path: str) -> None:
        try:
            # It opens this part by name alone, which the loader may not find beside it.
            for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(os.fspath(builtins))
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise BuildError(f"cannot load NVRTC: {error}. Reinstall PyTorch.") from None
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self._call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        architectures = (ctypes.c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", architectures)
        self.path = path
        self.version = (major.value, minor.value)
        self.name = f"NVRTC {major.value}.{minor.value}"
        self.architectures = list(architectures)

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise BuildError(f"{function}: {self._library.nvrtcGetErrorString(status).decode()}")

    def _fetch(self, program: ctypes.c_void_p, part: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"nvrtcGet{part}Size", program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{part}", program, content)
        return content.raw

    def compile(self, source: Path, headers: Mapping[str, str], flags: Sequence[str]) -> bytes:
        """A cubin, or PTX if the flags name a virtual architecture."""
        standard = ("assert.h", "limits", "math.h", "stdint.h", "stdio.h", "string.h", "type_traits")
        headers = {**headers, **dict.fromkeys(standard, f"#include <{STANDARD_LIBRARY}>")}
        flags = [*flags, "-default-device"]
        program = ctypes.c_void_p()
        self._call(
            "nvrtcCreateProgram",
            ctypes.byref(program),
            source.read_bytes(),
            source.name.encode(),
            len(headers),
            _strings([*headers.values()]),
            _strings([*headers]),
        )
        try:
            if self._library.nvrtcCompileProgram(program, len(flags), _strings(flags)):
                raise BuildError(self._fetch(program, "ProgramLog")[:-1].decode(errors="replace"))
            is_ptx = any(flag.startswith("-arch=compute") for flag in flags)
            return self._fetch(program, "PTX" if is_ptx else "CUBIN")
        finally:
            self._call("nvrtcDestroyProgram", ctypes.byref(program))
