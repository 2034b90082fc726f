import torch
from setuptools import setup

from torch_ops.packaging import BuildExtension, Extension

setup(
    name="kept",
    version="1",
    packages=["kept"],
    ext_modules=[Extension("kept._kernels", "kept:lib", dtypes=[torch.float32])],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
