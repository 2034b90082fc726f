"""The examples of the pages that need files or names that the page leaves to its reader."""

import re
import runpy
import shutil
import subprocess
from unittest import mock

import pytest
import torch

import torch_ops as to
from tests.formulas.test_manual import DOCS, RUN_AS_THEY_ARE, script_of
from torch_ops.__main__ import main

RUN_HERE = ["kernels", "numpy", "tensorflow", "pytorch", "architecture", "packaging", "builds"]
ADD = """
#include <stdint.h>
extern "C" int CustomAdd(int, void** at, int*, int64_t** shapes, const char**, void*, void*) {
  float** tensors = (float**)at;
  for (int i = 0; i < shapes[0][0]; ++i) tensors[2][i] = tensors[0][i] + tensors[1][i];
  return 0;
}
"""


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page, **names):
        (tmp_path / "page.py").write_text(script_of(f"{page}.md"))
        return runpy.run_path(str(tmp_path / "page.py"), names)

    return run


def test_no_page_is_left_out():
    pages = {page.name for page in DOCS.glob("*.md") if "```python" in page.read_text()}
    assert pages == {*RUN_AS_THEY_ARE, *(f"{name}.md" for name in RUN_HERE), "sharding.md"}


def test_kernels(run, tmp_path):
    (tmp_path / "relu.cpp").write_text(blocks_of("kernels.md", "cpp")[0])
    shutil.copy(DOCS.parent / "examples/relu/relu.cu", tmp_path)
    compile_add = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", "add.so"]
    subprocess.run(compile_add, input=ADD, text=True, check=True)
    names, x = run("kernels"), torch.tensor([-1.0, 2.0])
    assert names["relu"](x).tolist() == [0, 2] and names["add"](x, x).tolist() == [-2, 4]
    with pytest.raises(RuntimeError, match="float64"):
        names["add"](x.double(), x.double())
    names["sgd"]([x], [torch.ones(2)], 0.5)
    assert x.tolist() == [-1.5, 1.5]


def test_the_cuda_launcher_and_the_foreign_prototype_compile(nvcc, tmp_path):
    _, launcher, prototype = blocks_of("kernels.md", "cpp")
    before = """
        #include <torch_ops/kernel.h>
        using torch_ops::View;
        template <class T>
        __global__ void relu_kernel(View<const T, 1>, View<T, 1>) {}
    """
    use = "auto* used = &relu<float>;"
    (tmp_path / "page.cu").write_text("\n".join([before, launcher, use, prototype, ADD]))
    command = [nvcc, "-std=c++17", f"-I{to.include_path()}", "-c", "page.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_the_commands_of_the_package_run(empty_cache):
    script = "".join(block for page in DOCS.glob("*.md") for block in blocks_of(page, "sh"))
    commands = {*re.findall(r"^python -m torch_ops ([\w ]+?) *(?:#|$)", script, re.M)}
    assert "doctor" in commands
    for command in commands:
        assert main(command.split()) == 0


def test_numpy(run):
    names = run("numpy")
    assert names["y"] == pytest.approx(torch.tensor(1.0).sigmoid().item() * names["a"] * names["b"])


def test_tensorflow(run):
    tf = pytest.importorskip("tensorflow")
    saved = tf.Module()
    saved.number = tf.Variable(3.0)
    tf.saved_model.save(saved, "model")
    assert run("tensorflow")["model"].number.numpy() == 3


def test_architecture_and_tracing(run, tmp_path):
    rms_norm = run("architecture", to=to, lib=to.Library("pages"))["rms_norm"]
    x = torch.randn(2, 5, requires_grad=True)
    torch.testing.assert_close(rms_norm(x, torch.ones(5)), torch.rms_norm(x, [5], eps=1e-6))
    run("pytorch", to=to, model=lambda x: rms_norm(x, torch.ones(5)), x=x)
    assert len((tmp_path / "run/calls.jsonl").read_text().splitlines()) == 2


def test_packaging(run):
    """The tutorial builds a wheel with the same lines."""
    with mock.patch("setuptools.setup") as setup:
        run("packaging")
    assert setup.call_args.kwargs["ext_modules"][0].name == "mypkg._kernels"


def test_builds(run, tmp_path):
    module = 'static PyModuleDef lltm = {PyModuleDef_HEAD_INIT, "lltm", "built"};\n'
    start = "PyMODINIT_FUNC PyInit_lltm() { return PyModule_Create(&lltm); }"
    (tmp_path / "lltm.cpp").write_text(f"#include <Python.h>\n{module}{start}")
    (tmp_path / "my_ops.cpp").write_text("int nothing;")
    assert run("builds", to=to)["module"].__doc__ == "built"
