"""The cache as the operators of a library meet it."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_ops as to
from torch_ops._build.store import Store

KERNEL = """#include <torch_ops/view.h>
#include "factor.h"
// A comment that ends a line.
#define SCALED(x) \\
  ((x) * FACTOR)
void scale(torch_ops::View<const float, 0> x, torch_ops::View<float, 0> y) { y() = SCALED(x()); }
"""


def define_scale(name, source):
    @to.Library(name, sources=[source]).kernel("[] -> []", dtypes=[torch.float32])
    def scale(x): ...

    return scale


def test_a_second_process_starts_no_compiler_whatever_its_order(compiler, empty_cache, run_python):
    code = """
        import os, torch, torch_ops as to
        assert os.path.exists(os.environ["TORCH_OPS_CACHE_DIR"]) == {warm}
        lib = to.Library("ordered")
        def cube(x): return x * x * x
        def ratio(x): return (x + 2) / x
        for op in [lib.formula(function) for function in [cube, ratio][::{step}]]:
            x = torch.tensor([2.0], requires_grad=True)
            op(x).backward()
            print(x.grad.item())
    """
    assert run_python(code.format(warm=False, step=1), PYTHONHASHSEED=1) == "12.0\n-0.5\n"
    runs = compiler.runs
    assert run_python(code.format(warm=True, step=-1), PYTHONHASHSEED=2) == "-0.5\n12.0\n"
    assert compiler.runs == runs


def test_eight_threads_make_the_first_call_together(compiler, empty_cache):
    @to.Library("together").formula
    def shifted(x):
        return x + 8.125

    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda i: shifted(torch.full([3], float(i))).tolist(), range(8))
    assert list(results) == [[i + 8.125] * 3 for i in range(8)]
    assert compiler.compilations == 1


def test_a_captured_number_and_a_called_function_shape_the_code():
    lib = to.Library("captured")
    for factor, helper, expected in [(2, to.abs, 6), (5, to.abs, 15), (5, to.sign, -5)]:

        def scaled(x):
            return factor * helper(x)  # noqa: B023  (traced at once)

        assert lib.formula(scaled)(torch.tensor([-3.0])).item() == expected


def test_a_loaded_operator_outlives_the_cache(empty_cache):
    @to.Library("outlives").formula
    def square(x):
        return 1.625 * x * x

    x = torch.tensor([2.0], requires_grad=True)
    y = square(x)
    Store(empty_cache).clear()
    y.backward()
    assert (square(x).item(), x.grad.item()) == (6.5, 6.5)


def test_a_missing_compiler_names_the_operator_and_is_not_remembered(empty_cache, monkeypatch):
    @to.Library("uncompiled").formula
    def shifted(x):
        return x + 3.375

    with monkeypatch.context() as patch:
        patch.setenv("CXX", "no-such-c++")
        with pytest.raises(to.BuildError, match=r"uncompiled::shifted.*no-such-c\+\+.*Install"):
            shifted(torch.zeros(1))
    assert shifted(torch.zeros(1)).item() == 3.375


def test_a_relative_source_means_what_it_meant_at_definition(tmp_path, monkeypatch):
    (tmp_path / "k.cpp").write_text(KERNEL)
    (tmp_path / "factor.h").write_text("#define FACTOR 7\n")
    monkeypatch.chdir(tmp_path)
    notebook = {"to": to}
    exec(compile("lib = to.Library('relative', sources=['k.cpp'])", "<cell>", "exec"), notebook)

    @notebook["lib"].kernel("[] -> []", dtypes=[torch.float32])
    def scale(x): ...

    monkeypatch.chdir(os.sep)
    assert scale(torch.tensor(1.0)).item() == 7


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "accents": lambda text: text.replace("comment", "légende à côté").encode(),
    "latin1": lambda text: text.replace("comment", "légende à côté").encode("latin-1"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_sources_build_however_an_editor_saved_them(tmp_path, form):
    # The header is named on the first line, where a byte-order mark could hide it.
    (tmp_path / "k.cpp").write_bytes(SAVED_AS[form]('#include "kernel.h"\n'))
    (tmp_path / "kernel.h").write_bytes(SAVED_AS[form](KERNEL))
    (tmp_path / "factor.h").write_bytes(SAVED_AS[form]("#define FACTOR 3  // comment\n"))
    assert define_scale(f"saved_{form}", tmp_path / "k.cpp")(torch.tensor(2.0)).item() == 6
