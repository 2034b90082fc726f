"""Builds the native runtime, and ships the templates and sources that later builds need."""

import shutil
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from torch.utils.cpp_extension import BuildExtension, CppExtension

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))  # build backends leave the project's folder off the path

from torch_ops._build import VERSION, native  # noqa: E402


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
    version=VERSION,
    ext_modules=[CppExtension("torch_ops._C", native.sources_of("python"))],
    cmdclass={"build_ext": BuildRuntime, "build_py": BuildPackage},
    options={"build": {"build_temp": native.BUILD_FOLDER}},
)
