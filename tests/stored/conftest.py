"""Runs code beside a stored package, with no way to build a kernel."""

import os
import platform
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
FOLDERS = sorted(HERE.glob("format_*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def beside_wheel(run_python, tmp_path):
    """`run(folder, code)` has that folder's `broad` package and `checks` to import."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")

    def run(folder, code, checkout=None, may_build=False, **environment):
        site = tmp_path / "site" / folder.name
        if not site.exists():
            (wheel,) = folder.glob("broad/*.whl")
            zipfile.ZipFile(wheel).extractall(site)
        path = [site, HERE, checkout or os.environ["PYTHONPATH"]]
        if not may_build:
            environment = {
                "TORCH_OPS_NO_JIT": 1,
                "TORCH_OPS_CACHE_DIR": tmp_path / "no cache",
                **environment,
            }
        return run_python(
            code, timeout=900, PYTHONPATH=os.pathsep.join(map(str, path)), **environment
        )

    return run
