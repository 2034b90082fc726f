"""`to.load` builds existing extensions unchanged."""

import subprocess
from pathlib import Path

import pytest
import torch

import torch_ops as to

# Both include as little as they can, since <torch/extension.h> takes half a minute.
PYBIND = """
#include <pybind11/pybind11.h>
#include "scale.h"
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale", [](int x) { return x * SCALE + OFFSET; });
}
"""
LIBRARY = """
#include <torch/library.h>
#include "scale.h"
int64_t scale(int64_t x) { return x * SCALE; }
TORCH_LIBRARY(loaded_library, m) { m.def("scale", &scale); }
"""


@pytest.fixture
def project(tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    Path("include").mkdir()

    def write(source, scale):
        Path("extension.cpp").write_text(source)
        Path("include/scale.h").write_text(f"#define SCALE {scale}\n")

    return write


def test_a_pybind11_extension_is_rebuilt_after_a_header_edit(project, compiler):
    def load():
        options = {"extra_include_paths": ["include"], "extra_cflags": ["-O0 '-DOFFSET=(2 - 1)'"]}
        return to.load("loaded_module", "extension.cpp", build_directory="out", **options)

    project(PYBIND, 2)
    first = load()
    assert (first.__name__, first.scale(10)) == ("loaded_module", 21)
    assert load() is first
    assert compiler.compilations == 1
    assert Path("out/loaded_module.so").exists()
    project(PYBIND, 3)
    assert (load().scale(10), first.scale(10)) == (31, 21)


def test_a_torch_library_extension_is_rebuilt_after_a_header_edit(project, compiler, run_python):
    options = {"extra_include_paths": ["include"], "is_python_module": False}
    project(LIBRARY, 2)
    for _ in range(2):
        assert Path(to.load("loaded_library", ["extension.cpp"], **options)).exists()
    assert torch.ops.loaded_library.scale(10) == 20

    project(LIBRARY, 3)
    with pytest.raises(to.BuildError, match="operators of loaded_library.* Restart Python"):
        to.load("loaded_library", ["extension.cpp"], **options)
    restarted = f"""
        import torch, torch_ops as to
        to.load("loaded_library", ["extension.cpp"], **{options})
        print(torch.ops.loaded_library.scale(10))
    """
    assert run_python(restarted) == "30\n"
    assert compiler.compilations == 2


@pytest.mark.slow
def test_an_extension_on_tensors(project):
    source = """
        #include <torch/extension.h>
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
          m.def("twice", [](const torch::Tensor& x) { return x * 2; });
        }
    """
    project(source, 0)
    x = torch.ones(3, requires_grad=True)
    to.load("loaded_tensors", ["extension.cpp"]).twice(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_a_standalone_program(project):
    project('#include "include/scale.h"\nint main() { return SCALE; }', 5)
    program = to.load("program", ["extension.cpp"], is_python_module=False, is_standalone=True)
    assert subprocess.run([program]).returncode == 5


def test_a_library_that_is_not_a_module_says_so(project):
    project("", 0)
    with pytest.raises(to.BuildError, match="PyInit_empty(.|\n)*is_python_module=False"):
        to.load("empty", ["extension.cpp"])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"name": "a-b"}, ValueError, "C identifier"),
        ({"sources": []}, ValueError, "at least one"),
        ({"extra_cflags": "-O2"}, TypeError, "list of strings"),
        ({"extra_ldflags": ["'"]}, ValueError, "not quoted"),
        ({"extra_include_paths": "include"}, TypeError, "list of folders"),
        ({"is_standalone": True}, ValueError, "is_python_module=False"),
        ({"with_sycl": True}, ValueError, "SYCL"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        to.load(**{"name": "a", "sources": ["a.cpp"]} | arguments)
