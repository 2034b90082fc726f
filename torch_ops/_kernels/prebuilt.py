"""Finds the kernels that a wheel installed beside the module that defines a library."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from .._build import BuildError, native
from .._build.cache import is_set
from .._core.loader import _C, RUNTIME_FOLDER

MANIFEST_SUFFIX = ".manifest"

_announced: dict[Path, str] = {}  # each manifest, and the name of its library


def kernel_folder(library: str, origin: str | os.PathLike[str]) -> Path:
    return Path(origin) / f"{library}.kernels"


def announce(library: str, origin: str | os.PathLike[str]) -> None:
    """Tells the runtime of the prebuilt kernels of `library`, which a file in `origin` creates."""
    folder = kernel_folder(library, origin)
    if not os.path.isdir(folder) or is_set("TORCH_OPS_DEBUG"):
        return
    load_wheel = ctypes.CDLL(str(RUNTIME_FOLDER / native.LIBRARY)).torch_ops_load_wheel
    load_wheel.restype = ctypes.c_char_p
    for manifest in sorted({*folder.glob(f"*{MANIFEST_SUFFIX}")} - _announced.keys()):
        if failure := load_wheel(os.fsencode(manifest), 0):
            raise BuildError(os.fsdecode(failure))
        _announced[manifest] = library


@contextlib.contextmanager
def explaining_absence(spec: _C.KernelSpec) -> Iterator[None]:
    """Says why a library that came in a wheel needed a build, if that build fails."""
    try:
        yield
    except BuildError as error:
        if spec.name.partition("::")[0] not in _announced.values():
            raise
        dtypes = ", ".join(dict.fromkeys(spec.dtypes))
        raise BuildError(
            f"{error}\nIts wheel has no {spec.device} kernel for {spec.name} ({dtypes}) as it is "
            "defined now. Build the wheel again, with the dtypes=, order=, jvp= or "
            "TORCH_CUDA_ARCH_LIST that this call needs. No wheel holds per-sample gradients of a "
            "formula's tensor that is declared without '...'."
        ) from None
