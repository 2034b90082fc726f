"""What `to.check` finds by watching a kernel's accesses, and what it must let pass."""

import re
import shutil

import pytest
import torch

import torch_ops as to

EACH = "for (int64_t i = 0; i < n; ++i)"
IN_PARALLEL = "torch_ops::parallel_for(0, n, [&](int64_t i, int64_t end) { for (; i < end; ++i)"


def kernel(folder, body, name="planted", **options):
    """`body` is line 5 of its file."""
    (folder / "kernel.cpp").write_text(
        "#include <torch_ops/kernel.h>\n#include <string.h>\n"
        + ("#include <mutex>\n#include <vector>\n" if "std::" in body else "")
        + "void f(torch_ops::View<const float, 1> x, torch_ops::View<float, 1> y) {\n"
        f"const int64_t n = x.size(0);\n{body}\n}}\n"
    )
    lib = to.Library("watched", [folder / "kernel.cpp"])
    define = lib.kernel("[n] -> [n]", dtypes=[torch.float32], function="f", name=name, **options)
    return define(lambda x: None) if name == "planted" else define(lambda grad_out: None)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("y(n) = 7;", "writes outside 'out': at element 5 of its memory, which has 5"),
        ("y(0) = x.data()[-3];", "reads outside 'x': at element -3"),
        ("memcpy(y.data(), x.data() + 1, n * 4);", "reads outside 'x'"),
        ("const_cast<float&>(x(1)) = 0;", "writes to the input 'x'"),
        (f"{EACH} y(i) += x(i);", "reads element 0 of 'out' before writing it"),
        (f"y(0) = 0; {IN_PARALLEL} y(0) += x(i); }});", "race for element 0 of 'out'"),
        (f"{IN_PARALLEL} y(i) = i ? y(i - 1) + x(i) : 0; }});", "race for element 0 of 'out'"),
        (f"float s = 0; {IN_PARALLEL} y(i) = s += x(i); }});", "race for a variable"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, body, said):
    line = re.escape(f"at {tmp_path}/kernel.cpp:5")
    with pytest.raises(RuntimeError, match=f"watched::planted .*{said}.*\n{line}$"):
        to.check(kernel(tmp_path, body, zeroed=False), torch.ones(5))


def test_an_unwritten_element_is_found_in_memory_that_holds_zeros(tmp_path):
    x = torch.ones(1_000_000)
    x[777] = -1
    with pytest.raises(RuntimeError, match="leaves element 777 of 'out' unwritten"):
        to.check(kernel(tmp_path, f"{EACH} if (x(i) > 0) y(i) = x(i);", zeroed=False), x)


def test_a_backward_is_watched_too(tmp_path):
    (tmp_path / "back").mkdir()
    op = kernel(tmp_path, f"{EACH} y(i) = x(i);")
    op.register_backward(kernel(tmp_path / "back", f"{EACH} y(i) = x(i); y(-1) = 0;", "back"))
    with pytest.raises(RuntimeError, match="watched::back .*writes outside 'out'"):
        to.check(op, torch.ones(5))


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_right_ways_to_share_pass(tmp_path, compiler, monkeypatch):
    if shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    body = f"""
    float sum = 0, locked = 0;
    std::mutex mutex;
    memset(y.data(), 0, (&y(n) - &y(0)) * 4);
    {IN_PARALLEL} {{ std::vector<float> own(9, x(i)); y(i) = own[8]; }} }});
    {IN_PARALLEL} y(n - 1 - i) *= 2; }});
    {IN_PARALLEL} {{ torch_ops::atomic_add(&sum, x(i)); torch_ops::atomic_add(&y(0), x(i)); }} }});
    {IN_PARALLEL} {{ std::lock_guard<std::mutex> lock(mutex); locked += x(i); }} }});
    y(1) = sum + locked;"""
    op = kernel(tmp_path, body, zeroed=False)
    to.check(op, torch.ones(5))
    assert op(torch.ones(5)).tolist() == [7, 10, 2, 2, 2]


def test_a_kernel_that_cannot_be_built_again_is_still_checked(tmp_path, monkeypatch):
    op = kernel(tmp_path, f"{EACH} y(i) = -x(i);")
    op(torch.ones(5))
    monkeypatch.setenv("TORCH_OPS_NO_JIT", "1")
    with pytest.warns(RuntimeWarning, match="cannot watch how watched::planted uses memory"):
        to.check(op, torch.ones(5))
