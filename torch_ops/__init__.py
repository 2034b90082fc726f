"""Write a kernel once, as a formula or in C++/CUDA; get a PyTorch operator with its gradients."""

import importlib
from typing import Any

from . import _embedder
from ._build import VERSION as __version__
from ._build import BuildError, include_path
from ._build.extension import load
from ._check import check
from ._core.loader import _C
from ._formula import language as _language
from ._formula.language import *  # noqa: F403
from ._library import Library
from ._op import Op
from ._torch.call_log import trace

__all__ = ["BuildError", "Library", "Op", "__version__", "check", "include_path", "load", "trace"]
__all__ += _language.__all__

_C.embed(_embedder)


def __getattr__(name: str) -> Any:
    if name in ("hosts", "packaging"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
