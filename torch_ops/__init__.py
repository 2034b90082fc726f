"""Write a kernel once, as a formula or in C++/CUDA; get a PyTorch operator with its gradients.

Importing this loads neither PyTorch nor the runtime, which may need minutes to build. The first use
of a name from `_api` does, so that `python -m torch_ops doctor` starts on a broken installation.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._build import VERSION, BuildError, include_path  # noqa: F401
from ._build.extension import load  # noqa: F401

__version__ = VERSION

if TYPE_CHECKING:
    from ._api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name in ("hosts", "packaging"):
        return importlib.import_module(f".{name}", __name__)
    if name == "__all__" or not name.startswith("_"):
        _load_api()
    if name not in globals():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    _load_api()
    return list(globals())


def _load_api() -> None:
    api = importlib.import_module("._api", __name__)
    globals().update({name: getattr(api, name) for name in api.__all__})
    globals()["__all__"] = ["BuildError", "__version__", "include_path", "load", *api.__all__]
