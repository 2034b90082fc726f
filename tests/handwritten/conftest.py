import os
import shlex
import subprocess

import pytest


@pytest.fixture(scope="session")
def compile_library():
    """Builds a shared library the way its author would, with no help from torch-ops."""

    def compile_library(source, output, *flags):
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        command = [*compiler, "-std=c++17", "-shared", "-fPIC", *flags, source, "-o", output]
        subprocess.run(command, check=True)
        return output

    return compile_library
