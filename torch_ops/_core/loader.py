"""Loads the native runtime, `torch_ops._C`. Every other module takes `_C` from here.

A plain import would not do, since the runtime that suits this PyTorch may be in the cache.
"""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import torch  # noqa: F401  (loads the libraries that the runtime links to)

from .._build import native

__all__ = ["RUNTIME_FOLDER", "_C"]


def _import_bindings(folder: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("torch_ops._C", folder / native.BINDINGS)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[spec.name] = module
    return module


RUNTIME_FOLDER = native.runtime_folder()

if TYPE_CHECKING:
    from .. import _C
else:
    _C = _import_bindings(RUNTIME_FOLDER)
