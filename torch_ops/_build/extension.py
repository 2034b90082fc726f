"""`to.load`: builds an existing pybind11 or `TORCH_LIBRARY` extension through our cache."""

import importlib.util
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import BuildError
from .library import BuildRequest, PathLike, build_library, load_library
from .store import digest

# What `torch.utils.cpp_extension` defines for nvcc. Extensions are written to compile with them.
_CUDA_DEFINES = [
    f"-D__CUDA_NO_{feature}__"
    for feature in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
]

# By the hash of the library: the module, or else the path that it was loaded from.
_loaded: dict[tuple[str, bool], Any] = {}
_module_names: set[str] = set()
# What a loaded library has registered with PyTorch, and that library's hash and path.
_registrations: dict[str, tuple[str, str]] = {}


def _words(flags: Sequence[str] | None, parameter: str) -> list[str]:
    """PyTorch pastes flags into a command line, so existing callers quote and join them."""
    if isinstance(flags, str):
        raise TypeError(f"{parameter} must be a list of strings, as in [{flags!r}], not a string")
    try:
        return [word for flag in flags or () for word in shlex.split(flag)]
    except ValueError as error:
        raise ValueError(f"{parameter}={flags!r} is not quoted as for a shell: {error}") from None


def _claims(name: str, library: bytes) -> set[str]:
    """What the library registers once per process, read from the names of the macros' statics."""
    claims = {
        f"the operators of {namespace.decode()}"
        for namespace in re.findall(rb"TORCH_LIBRARY_static_init_(\w+)\0", library)
    }
    if b"TORCH_LIBRARY_FRAGMENT_static_init_" in library:
        claims.add(f"the operators of the extension {name}")
    return claims


def _import(name: str, path: str) -> ModuleType:
    # pybind11 keeps modules by name, and would hand back the earlier version of an edited one.
    unique = f"{name}_v{len(_loaded)}.{name}" if name in _module_names else name
    spec = importlib.util.spec_from_file_location(unique, path)
    assert spec is not None and spec.loader is not None
    _module_names.add(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _open(name: str, path: str, is_python_module: bool) -> Any:
    import torch

    library = Path(path).read_bytes()
    content = digest(library)
    if (content, is_python_module) in _loaded:
        return _loaded[content, is_python_module]
    claims = _claims(name, library)
    for claim in sorted(claims & _registrations.keys()):
        # PyTorch would throw from the library's start-up code, which ends the process.
        if _registrations[claim][0] != content:
            raise BuildError(
                f"built {name}, but this process has loaded another version of {claim}, and "
                "PyTorch cannot register them twice. Restart Python: the new build is cached."
            )
        path = _registrations[claim][1]
    torch.ops.load_library(path)
    _registrations.update(dict.fromkeys(claims, (content, path)))
    _loaded[content, is_python_module] = _import(name, path) if is_python_module else path
    return _loaded[content, is_python_module]


def _copy_into(folder: PathLike, built: Path) -> None:
    """Replaces the file by a rename: writing over a loaded library crashes its processes."""
    os.makedirs(folder, exist_ok=True)
    partial = Path(folder) / f".{built.name}.{os.urandom(6).hex()}"
    shutil.copy2(built, partial)
    partial.replace(Path(folder) / built.name)


def load(
    name: str,
    sources: PathLike | Sequence[PathLike],
    extra_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_sycl_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[PathLike] | None = None,
    build_directory: PathLike | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Builds and loads an extension, as `torch.utils.cpp_extension.load` does.

    Returns the module, or the path of the library if `is_python_module` is false, or that of the
    program if `is_standalone`. The build happens in the cache: `build_directory` gets a copy of
    the result, and `keep_intermediates` has no effect.
    """
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()) or len(name) > 64:
        raise ValueError(f"name must be a C identifier of at most 64 characters, but is {name!r}")
    paths = [sources] if isinstance(sources, (str, os.PathLike)) else list(sources)
    if not paths:
        raise ValueError("sources must name at least one C++ or CUDA file, but is empty")
    if isinstance(extra_include_paths, (str, os.PathLike)):
        raise TypeError("extra_include_paths must be a list of folders, not a single one")
    if is_python_module and is_standalone:
        raise ValueError(
            "a program is not a module: pass is_python_module=False with is_standalone"
        )
    if with_sycl or any(os.fspath(path).endswith(".sycl") for path in paths):
        raise ValueError("to.load builds C++ and CUDA; for SYCL use torch.utils.cpp_extension.load")
    defines = [f"-DTORCH_EXTENSION_NAME={name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
    request = BuildRequest(
        name,
        sources=paths,
        cflags=[*([] if is_standalone else defines), *_words(extra_cflags, "extra_cflags")],
        cuda_cflags=[*defines, *_CUDA_DEFINES, *_words(extra_cuda_cflags, "extra_cuda_cflags")],
        include_paths=extra_include_paths or (),
        ldflags=_words(extra_ldflags, "extra_ldflags"),
        origin=os.getcwd(),
        cuda=bool(with_cuda),
        kind="program" if is_standalone else "extension",
        verbose=verbose,
    )
    if build_directory is not None:
        _copy_into(build_directory, build_library(request))
    if is_standalone:
        return str(build_library(request))
    return load_library(request, lambda path: _open(name, path, is_python_module))
