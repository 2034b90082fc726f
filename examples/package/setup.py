from setuptools import setup

from torch_ops.packaging import BuildExtension, Extension

setup(
    ext_modules=[Extension("fastops._kernels", "fastops.ops:lib", order=2)],
    cmdclass={"build_ext": BuildExtension},
    # The kernels use nothing of Python's, so one wheel serves every version of it.
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
