"""Builds a library's kernels ahead of time, into a wheel.

from torch_ops.packaging import BuildExtension, BuildWheel, Extension

setup(
    ext_modules=[Extension("mypkg._kernels", "mypkg.ops:lib")],
    cmdclass={"build_ext": BuildExtension, "bdist_wheel": BuildWheel},
)
"""

import dataclasses
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import setuptools
import torch
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.errors import CompileError
from torch.utils import cpp_extension

from . import _wheel
from ._build import BuildError
from ._build.levels import best_level

__all__ = ["BuildExtension", "BuildWheel", "Extension"]

_DOTTED_NAME = r"[^\W\d]\w*(\.[^\W\d]\w*)"
_CXX_SUFFIXES = (
    *(".c", ".C", ".cc", ".cpp", ".cxx", ".c++", ".cu"),
    *(".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl"),
)


class Extension(setuptools.Extension):
    """The prebuilt kernels of one `to.Library`.

    `name` places the library that a C++ program loads: `mypkg._kernels` is `mypkg/_kernels.so`.
    `library` is where to import the `to.Library` from, as in `"mypkg.ops:lib"`. The wheel holds
    the forward and the gradients up to `order` for each of `dtypes` (by default all that an
    operator allows), and with `jvp` the forward-mode derivatives too. A formula with options is
    built for its defaults, and for each dict that `variants` lists under its name, as in
    `{"norm": [{"mode": "rms", "bias": True}]}`. A tensor is present unless it is given as None.
    """

    def __init__(
        self,
        name: str,
        library: str,
        *,
        dtypes: Sequence[torch.dtype] | None = None,
        order: int = 1,
        jvp: bool = False,
        variants: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(f"{_DOTTED_NAME}*", name):
            raise ValueError(f'name must be a module name, as "mypkg._kernels", but is {name!r}')
        if not isinstance(library, str) or not re.fullmatch(rf"{_DOTTED_NAME}*:\w+", library):
            raise ValueError(
                f'library must be "module:attribute", as "mypkg.ops:lib", but is {library!r}'
            )
        if dtypes is not None and not (
            isinstance(dtypes, list | tuple)
            and dtypes
            and all(isinstance(dtype, torch.dtype) for dtype in dtypes)
        ):
            raise TypeError(f"dtypes must be a list such as [torch.float32], but is {dtypes!r}")
        if isinstance(order, bool) or not isinstance(order, int) or order < 0:
            raise ValueError(f"order must be an integer from 0 up, but is {order!r}")
        if jvp and order == 0:
            raise ValueError("jvp=True prebuilds derivatives up to order, so order must not be 0")
        if variants is not None and not (
            isinstance(variants, Mapping)
            and all(isinstance(v, Mapping) for listed in variants.values() for v in listed)
        ):
            raise TypeError(f'variants must be as {{"op": [{{"mode": "a"}}]}}, but is {variants!r}')
        super().__init__(name, sources=[], language="c++")
        self._library = library
        self._package = re.split(r"[.:]", library)[0]
        self._coverage = _wheel.Coverage(
            tuple(str(dtype).removeprefix("torch.") for dtype in dtypes or ()),
            order,
            bool(jvp),
            variants or {},
        )


class BuildWheel(bdist_wheel):
    """Tags a wheel for every Python 3, unless it also has an extension that is not ours."""

    def get_tag(self) -> tuple[str, str, str]:
        python, abi, platform = super().get_tag()
        is_ours = all(isinstance(x, Extension) for x in self.distribution.ext_modules or ())
        return ("py3", "none", platform) if is_ours else (python, abi, platform)


class BuildExtension(cpp_extension.BuildExtension):
    """Builds our `Extension`s by the route of a just-in-time build, and others as PyTorch does."""

    def initialize_options(self) -> None:
        super().initialize_options()
        self._in_place = False
        self._kernel_files: dict[Path, Path] = {}  # from the build folder to the source tree

    def run(self) -> None:
        self._in_place = bool(self.inplace)  # setuptools hides this while it builds
        super().run()

    def get_ext_filename(self, fullname: str) -> str:
        if isinstance(self.ext_map.get(fullname), Extension):
            return f"{os.path.join(*fullname.split('.'))}.so"
        return str(super().get_ext_filename(fullname))

    def _package_folder(self, extension: Extension) -> Path:
        folder = Path(self.get_finalized_command("build_py").get_package_dir(extension._package))
        if not folder.is_dir():
            raise CompileError(
                f"{extension._library} must lie in a package, and {folder} is not a folder"
            )
        return folder

    def _cxx_files(self, extension: Extension) -> list[Path]:
        files = self._package_folder(extension).rglob("*")
        return sorted(file for file in files if file.suffix in _CXX_SUFFIXES and file.is_file())

    def get_source_files(self) -> list[str]:
        ours = [extension for extension in self.extensions if isinstance(extension, Extension)]
        found = [str(file) for extension in ours for file in self._cxx_files(extension)]
        return [*super().get_source_files(), *found]

    def build_extension(self, extension: Any) -> None:
        if not isinstance(extension, Extension):
            super().build_extension(extension)
            return
        try:
            self._build_kernels(extension)
        except BuildError as error:
            raise CompileError(f"{extension.name}: {error}") from None

    def _build_kernels(self, extension: Extension) -> None:
        source = self._package_folder(extension).resolve()
        staged = Path(self.build_lib, extension._package).resolve()
        library = _wheel.import_library(extension._library, source)
        loader = Path(self.get_ext_fullpath(extension.name)).resolve()
        coverage = extension._coverage
        if self.editable_mode:  # it runs on this machine alone
            coverage = dataclasses.replace(coverage, levels=[best_level()])
        files = _wheel.build(library, coverage, extension.name, source, staged, loader)
        self._kernel_files.update({file: source / file.relative_to(staged) for file in files})
        if self._in_place:
            return
        # Dates decide what setuptools copies, but only contents tell what has changed.
        build_py = self.get_finalized_command("build_py")
        build_py.force = True
        build_py.run()
        for file in self._cxx_files(extension):
            _wheel.replace(file, staged / file.relative_to(self._package_folder(extension)))
        _wheel.check_staged(library, extension._library, staged)

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        for folder in {target.parent for target in self._kernel_files.values()}:
            shutil.rmtree(folder, ignore_errors=True)
        for built, target in self._kernel_files.items():
            _wheel.replace(built, target)

    def get_output_mapping(self) -> dict[str, str]:
        kernels = {str(built): os.path.relpath(to) for built, to in self._kernel_files.items()}
        return {**super().get_output_mapping(), **(kernels if self.inplace else {})}

    def get_outputs(self) -> list[str]:
        return sorted({*super().get_outputs(), *map(str, self._kernel_files)})
