"""What helps an author: a new package, and an editor's view of Python and C++."""

import json
import pydoc
import subprocess
import sys

import pytest
import torch

import torch_ops as to
from torch_ops.__main__ import main


def python(*arguments, cwd):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def project(tmp_path):
    assert main(["new", str(tmp_path / "my-ops")]) == 0
    return tmp_path / "my-ops"


def test_a_new_package_passes_its_tests(project):
    assert "2 passed in" in python("-m", "pytest", "-q", cwd=project)
    assert "auditwheel repair" in (project / ".github/workflows/wheels.yml").read_text()


@pytest.mark.parametrize(
    ("name", "said"),
    [("my-ops", "not an empty folder"), ("3d", "cannot name"), ("torch", "would hide another")],
)
def test_new_refuses_and_writes_nothing(project, name, said):
    before = sorted(project.parent.rglob("*"))
    with pytest.raises(SystemExit, match=said):
        main(["new", str(project.parent / name)])
    assert sorted(project.parent.rglob("*")) == before


def test_the_compile_commands_compile(project):
    python("-m", "torch_ops", "compile-commands", "my_ops.ops:lib", cwd=project)
    (entry,) = json.loads((project / "compile_commands.json").read_text())
    assert entry["file"] == str(project / "my_ops/kernels.cpp")
    subprocess.run([*entry["arguments"], "-fsyntax-only"], cwd=entry["directory"], check=True)


def test_help_and_dir_know_an_operator():
    lib = to.Library("helped")

    @lib.formula
    def scale(x, by: float = 2.0):
        """Multiplies by a number."""
        return x * by

    shown = pydoc.render_doc(scale)
    assert "scale(x, by: float = 2.0)" in shown and "Multiplies by a number." in shown
    assert "scale" in dir(lib)


def test_a_compile_error_reads_the_same_in_a_notebook(monkeypatch):
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    lib = to.Library("coloured", code="void f() { undeclared; }")
    with pytest.raises(to.BuildError, match="undeclared") as caught:
        lib.kernel("[n] -> [n]", function="f", name="f")(lambda x: None)(torch.ones(1))
    assert "FAILED:" not in str(caught.value) and "\x1b" not in str(caught.value)


@pytest.mark.parametrize(
    "header", ["ATen/core/Tensor.h", pytest.param("torch/extension.h", marks=pytest.mark.slow)]
)
def test_the_parallel_for_of_aten_uses_the_threads(header):
    code = f"""
    #include <ATen/Parallel.h>
    #include <{header}>
    at::Tensor owners(const at::Tensor& x) {{
      at::Tensor y = x.clone();
      int64_t* owner = y.data_ptr<int64_t>();
      at::parallel_for(0, y.numel(), 1, [&](int64_t begin, int64_t end) {{
        for (int64_t i = begin; i < end; ++i) owner[i] = at::get_thread_num();
      }});
      return y;
    }}
    """

    @to.Library("aten_threads", code=code).kernel(aten=True)
    def owners(x: torch.Tensor) -> torch.Tensor: ...

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert owners(torch.zeros(100, dtype=torch.int64)).unique().tolist() == [0, 1]
    finally:
        torch.set_num_threads(before)
