import torch
from setuptools import setup

from torch_ops import _wheel
from torch_ops.packaging import BuildExtension, Extension

_wheel.LEVELS = _wheel.LEVELS[-1:]  # the baseline alone keeps the stored wheel small
ONE_DTYPE = {"dtypes": [torch.float32]}

setup(
    name="broad",
    version="1",
    packages=["broad"],
    ext_modules=[
        Extension("broad._wide", "broad.wide:lib", **ONE_DTYPE),
        Extension("broad._deep", "broad.deep:lib", order=2, jvp=True, **ONE_DTYPE),
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
