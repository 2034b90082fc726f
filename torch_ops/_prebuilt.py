"""Finds the kernels that a wheel installed beside the module that defines a library."""

import ctypes
import os
from pathlib import Path

from ._build import BuildError, native
from ._build.cache import is_set
from ._loader import RUNTIME_FOLDER

MANIFEST_SUFFIX = ".manifest"

_announced: set[Path] = set()


def kernel_folder(library: str, origin: str | os.PathLike[str]) -> Path:
    return Path(origin) / f"{library}.kernels"


def announce(library: str, origin: str | os.PathLike[str]) -> None:
    """Tells the runtime of the prebuilt kernels of `library`, which a file in `origin` creates."""
    folder = kernel_folder(library, origin)
    if not os.path.isdir(folder) or is_set("TORCH_OPS_DEBUG"):
        return
    load_wheel = ctypes.CDLL(str(RUNTIME_FOLDER / native.LIBRARY)).torch_ops_load_wheel
    load_wheel.restype = ctypes.c_char_p
    for manifest in sorted({*folder.glob(f"*{MANIFEST_SUFFIX}")} - _announced):
        if failure := load_wheel(os.fsencode(manifest), 0):
            raise BuildError(os.fsdecode(failure))
        _announced.add(manifest)
