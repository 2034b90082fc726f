"""Stored work under runtimes that are built here: by Clang, changed on purpose, and released."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.stored.conftest import FOLDERS, HERE
from tests.stored.test_keys import CODE as CHECK_KEYS

pytestmark = pytest.mark.slow

LATEST = FOLDERS[-1]
RELEASED = "6224a20"
GRAPHS = "import checks; checks.graphs({!r}, ['grad', 'vmap', 'second', 'jvp'])"
# Each keeps the mathematics. The last makes the gradient of `exp(a) + b` read `b` as well.
CHANGES = [
    ("formula/formula.cpp", "needs at least one element", "needs an element"),
    (
        "formula/operations.cpp",
        "  return apply(*prim, promoted(",
        "  if (*prim == Prim::Sin) {\n"
        "    return -apply(*prim, {-promoted(name, std::move(operands), 1, Type::Real)[0]});\n"
        "  }\n"
        "  return apply(*prim, promoted(",
    ),
    (
        "ir/primitives.cpp",
        "VALUE(a + b), RULE(g)",
        "VALUE(a + b), RULE(g * one(g) + (y[k] - y[k]) * g)",
    ),
]


def build_runtime(checkout, **environment):
    command = ["make", "build", f"VENV={sys.prefix}"]
    subprocess.run(command, cwd=checkout, env=os.environ | environment, check=True)
    return checkout


@pytest.fixture
def copy(tmp_path):
    for name in ("csrc", "templates", "torch_ops"):
        shutil.copytree(ROOT / name, tmp_path / "copy" / name)
    shutil.copy(ROOT / "Makefile", tmp_path / "copy")
    return tmp_path / "copy"


def check_wheel_and_graphs(beside_wheel, checkout):
    for code in ("checks.with_python()", "checks.without_python()", GRAPHS.format(str(LATEST))):
        beside_wheel(LATEST, f"import checks; {code}", checkout)


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs Clang")
def test_a_runtime_built_by_clang(copy, beside_wheel):
    build_runtime(copy, CXX="clang++")
    check_wheel_and_graphs(beside_wheel, copy)
    beside_wheel(HERE / "format_1", CHECK_KEYS, copy)


def test_a_runtime_with_another_builder_and_deriver(copy, beside_wheel):
    for file, old, new in CHANGES:
        path = copy / "csrc" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    build_runtime(copy)

    describe = """
        from broad import deep
        from torch_ops._core.loader import _C

        for op in (deep.exp_first, deep.both):
            forward, backward, *_ = _C.list_kernels(op._definition, "cpu", ["float32"], 1, False)
            print(forward.key, backward.reads_and_writes[0])
    """
    before, after = (beside_wheel(LATEST, describe, runtime).split() for runtime in (None, copy))
    assert (before[1], after[1]) == ("101", "111") and before[2] != after[2]

    check_wheel_and_graphs(beside_wheel, copy)
    # With no wheel, the graphs run this runtime's own derivatives.
    beside_wheel(LATEST, GRAPHS.format(str(LATEST)), copy, may_build=True, TORCH_OPS_DEBUG=1)


def test_an_inductor_package_of_the_released_commit(beside_wheel, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (released := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=released, check=True)
    build_runtime(released)
    folder = shutil.copytree(HERE / "format_1", tmp_path / "format_1")
    command = [sys.executable, HERE / "store.py", folder, "inductor"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(released)}, check=True)

    run_package = f"""
        package = torch._inductor.aoti_load_package({str(folder / "inductor.pt2")!r})
        tensors, expected = torch.load("expected.pt")
        checks.assert_near(package(*tensors), expected, "inductor")
    """
    with_python = """
        import checks, torch
        from broad import deep

        expected = deep.gradient(deep.plain_loss)(*deep.inputs())
        torch.save((deep.inputs(), expected), "expected.pt")
    """
    without_python = """
        import checks, torch

        checks.load_without_python("_deep.so")
    """
    for start in (with_python, without_python):
        beside_wheel(folder, start + run_package)
