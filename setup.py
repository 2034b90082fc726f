"""Builds the native runtime, and ships the templates and sources that later builds need."""

import importlib
import importlib.util
import shutil
import sys
from pathlib import Path
from types import ModuleType

from setuptools import setup
from setuptools.command.build_py import build_py
from torch.utils.cpp_extension import BuildExtension, CppExtension

ROOT = Path(__file__).resolve().parent


def import_native_build() -> ModuleType:
    """Imports `torch_ops._build.native` alone: its parent needs what is about to be built."""
    spec = importlib.util.spec_from_file_location("_build", ROOT / "torch_ops/_build/__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["_build"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["_build"])
    return importlib.import_module("_build.native")


native = import_native_build()


class BuildRuntime(BuildExtension):
    """Builds `_C` together with `libtorch_ops.so`, which C++ programs link without Python."""

    def build_extension(self, extension: object) -> None:
        folder = Path(self.build_temp).resolve()
        native.build_incrementally(folder, native.native_steps())
        native.install(folder, Path(self.build_lib) / "torch_ops")

    def copy_extensions_to_source(self) -> None:
        native.install(Path(self.build_temp), ROOT / "torch_ops")


class BuildPackage(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        for name in ("csrc", "templates"):
            target = Path(self.build_lib) / "torch_ops" / name
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(ROOT / name, target)


setup(
    version=sys.modules["_build"].VERSION,
    ext_modules=[CppExtension("torch_ops._C", native.sources_of("python"))],
    cmdclass={"build_ext": BuildRuntime, "build_py": BuildPackage},
)
