"""What code that includes PyTorch's C++ headers needs, found without importing PyTorch.

`torch.utils.cpp_extension` knows these paths too, but importing it takes longer than building a
kernel does.
"""

import functools
import re
import runpy
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from .errors import BuildError


@functools.cache
def torch_folder() -> Path:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise BuildError("found no PyTorch in this environment. Install it: pip install torch")
    return Path(spec.origin).parent


@functools.cache
def pytorch_cuda_version() -> str | None:
    """As in `torch.version.cuda`."""
    version: str | None = runpy.run_path(str(torch_folder() / "version.py"))["cuda"]
    return version


@functools.cache
def torch_build() -> dict[str, str]:
    """Identifies the PyTorch binary: code compiled against one must not load under another."""
    facts = runpy.run_path(str(torch_folder() / "version.py"))
    return {"version": str(facts["__version__"]), "commit": str(facts["git_version"])}


def binary_interface() -> dict[str, object]:
    """What code that is built now against the C++ APIs of PyTorch and Python is tied to."""
    return {"torch": torch_build(), "python": sysconfig.get_config_var("SOABI")}


def python_include() -> str:
    return sysconfig.get_path("include", scheme="posix_prefix")


def torch_cflags(python: bool = False, extension: bool = False) -> list[str]:
    """An `extension` gets the standard that `torch.utils.cpp_extension` would give it."""
    release = tuple(map(int, re.findall(r"\d+", torch_build()["version"])[:2]))
    standard = "-std=c++20" if release >= ((2, 12) if extension else (2, 14)) else "-std=c++17"
    include = torch_folder() / "include"
    folders = [str(include), str(include / "torch/csrc/api/include")]
    if python:
        folders.append(python_include())
    return [standard, *(word for folder in folders for word in ("-isystem", folder))]


def torch_ldflags(python: bool = False, cuda: bool = False) -> list[str]:
    folder = torch_folder() / "lib"
    libraries = ["c10", "torch_cpu"]
    if cuda and (folder / "libtorch_cuda.so").exists():
        libraries += ["c10_cuda", "torch_cuda"]
    if python:
        libraries.append("torch_python")
    return [f"-L{folder}", *(f"-l{library}" for library in libraries)]
