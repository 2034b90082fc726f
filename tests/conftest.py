"""Settings and fixtures that every test shares."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from torch_ops._build import BuildError
from torch_ops._build.toolchain import find_nvcc

ROOT = Path(__file__).resolve().parent.parent

# Tests neither read nor fill the user's own cache, and their subprocesses import this checkout.
os.environ.setdefault("TORCH_OPS_CACHE_DIR", str(ROOT / "build" / "test-cache"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Points builds at a cache folder that does not exist yet."""
    monkeypatch.setenv("TORCH_OPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def nvcc():
    """The nvcc that builds use. The test is skipped if there is none."""
    try:
        return find_nvcc()
    except BuildError:
        pytest.skip("needs nvcc")


@pytest.fixture
def builds():
    """The kernels that the runtime asks Python for during the test, as a list that grows."""
    from torch_ops._kernels.builder import Builder, building_with, current_builder

    inner, specs = current_builder(), []

    class Recorder(Builder):
        def build(self, spec):
            specs.append(spec)
            inner.build(spec)

    with building_with(Recorder()):
        yield specs


@pytest.fixture
def run_python(tmp_path):
    """Runs code as a script in a new process, which must succeed, and returns what it printed."""

    def run(code, timeout=300, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        result = subprocess.run(
            [sys.executable, script],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Runs a test on each device. Tensors that name no device are made there."""
    with torch.device(request.param):
        yield torch.device(request.param)
