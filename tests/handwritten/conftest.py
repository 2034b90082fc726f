import os
import shlex
import subprocess
from pathlib import Path

import pytest
import torch

from torch_ops._build.toolchain import find_nvcc


@pytest.fixture(scope="session")
def compile_library():
    """Builds a shared library the way its author would, with no help from torch-ops."""

    def compile_library(source, output, *flags):
        if Path(source).suffix == ".cu":
            compiler = [find_nvcc(), "-arch=sm_80", "--extended-lambda", "-Xcompiler=-fPIC"]
        else:
            compiler = [*shlex.split(os.environ.get("CXX", "c++")), "-fPIC"]
        command = [*compiler, "-std=c++17", "-shared", *flags, source, "-o", output]
        subprocess.run(command, check=True)
        return output

    return compile_library


@pytest.fixture(params=["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def prepare(request):
    """Leaves a function as it is, or compiles it as one graph with its backward."""
    if request.param == "eager":
        return lambda function: function
    torch.compiler.reset()
    return torch.compile(fullgraph=True, backend=request.param)
