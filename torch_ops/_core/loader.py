"""Loads the native runtime, `torch_ops._C`. Every other module takes `_C` from here.

The runtime uses PyTorch's C++ API, so one that was built against another PyTorch would fail on a
missing symbol at best. It is never loaded: the package's own sources are built again instead.
"""

import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch  # noqa: F401  (loads the libraries that the runtime links to)

from .._build import BuildError, native
from .._build.paths import PACKAGE
from .._build.pytorch import binary_interface


def _describe(interface: dict[str, Any]) -> str:
    pytorch = interface["torch"]
    return f"PyTorch {pytorch['version']} ({pytorch['commit'][:8]}, {interface['python']})"


def runtime_folder() -> Path:
    """The folder of a `libtorch_ops.so` and `_C` that suit the running PyTorch."""
    running = binary_interface()
    try:
        built = json.loads((PACKAGE / native.STAMP).read_text())
        mismatch = f"torch-ops was built for {_describe(built)}, but this is {_describe(running)}"
    except (OSError, ValueError, LookupError, TypeError):
        built, mismatch = None, f"torch-ops has no runtime built for {_describe(running)}"
    if built == running:
        return PACKAGE
    try:
        return native.build_in_cache(reason=mismatch)
    except BuildError as error:
        raise BuildError(
            f"{mismatch}, and rebuilding it failed. Install the PyTorch that it was built for, or "
            f"install torch-ops from source again.\n{error}"
        ) from None


def _import_bindings(folder: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{__package__}._C", folder / native.BINDINGS)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[spec.name] = module
    return module


RUNTIME_FOLDER = runtime_folder()
_C: Any = _import_bindings(RUNTIME_FOLDER)
