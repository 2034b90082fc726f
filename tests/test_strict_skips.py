"""The plugin that keeps CI from passing by skipping."""

import re
import subprocess
import sys

TESTS = """
import pytest

def test_expected():
    pytest.skip("needs a GPU")

@pytest.mark.skipif(True, reason="needs nvcc")
def test_marked(): ...

def test_inside():
    pytest.skip("needs clang++")
"""


def test_only_the_expected_skips_pass(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such_module')")
    options = ["-p", "tests.strict_skips", "--continue-on-collection-errors", "-rN"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "1 failed, 1 skipped, 2 errors" in result.stdout
    reasons = re.findall(r"unexpected skip: (needs \S+|could not import)", result.stdout)
    assert sorted(reasons) == ["could not import", "needs clang++", "needs nvcc"]
