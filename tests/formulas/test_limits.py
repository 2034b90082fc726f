"""Huge and deep formulas: they work in linear time and space, or stop at a stated limit."""

import functools

import pytest
import torch

import torch_ops as to
from benchmarks.workloads import rms_norm_torch
from tests.common import assert_close_with_gradients, workload_op

lib = to.Library("limits")


def test_a_deep_chain_needs_no_deep_stack(run_python):
    printed = run_python("""
        import threading, torch, torch_ops as to

        def work():
            lib = to.Library("limits")

            def deep(x):
                for _ in range(20_000):
                    x = to.sin(x + 1)
                return x

            op = lib.formula(deep)
            print(len(str(op)), len(op.source()), len(op.source(backward=True)))

            def deep(x):
                return x

            lib.formula(deep)

        threading.stack_size(512 * 1024)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """)
    lengths = [int(length) for length in printed.split()]
    assert len(lengths) == 3 and all(100_000 < length < 20_000_000 for length in lengths)


def test_shared_values_print_and_build_in_linear_size(device):
    def repeated(y):
        for _ in range(100):
            y = y * y + y
        return y

    op = lib.formula(repeated)
    assert len(str(op)) < 30_000 and len(op.source(backward=True)) < 200_000
    x = (-torch.rand(67, dtype=torch.float64)).requires_grad_()
    assert_close_with_gradients(op(x), repeated(x), x)


def test_fifty_chained_stencils_are_not_inlined_into_each_other(device):
    def smooth(left, middle, right):
        return 0.25 * left + 0.5 * middle.sin() + 0.25 * right

    @lib.formula("[n] -> [n]", boundary="circular")
    def chain(u):
        for _ in range(50):
            u = to.stage(u.shape, lambda i, u=u: smooth(u[i - 1], u[i], u[i + 1]), "circular")
        return u

    x = torch.randn(1000, dtype=torch.float64, requires_grad=True)
    expected = functools.reduce(lambda u, _: smooth(u.roll(1), u, u.roll(-1)), range(50), x)
    assert_close_with_gradients(chain(x), expected, x)


def test_a_long_row_is_reduced_once_and_not_for_each_element(device):
    inputs = [torch.randn(10**6, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert_close_with_gradients(workload_op("rms_norm")(*inputs), rms_norm_torch(*inputs), inputs)


def growing(x):
    for _ in range(10**9):
        x = x * x
    return x


def counting(x):
    return sum(k * x for k in range(10**9))


def repeating(x):
    for _ in range(10**9):
        y = x + 1
    return y


def staging(x):
    for _ in range(10**9):
        to.stage(3, lambda i: x)


def nesting(x):
    def nest(depth):
        return to.sum(1, lambda k: nest(depth - 1) + k) if depth else x

    return nest(17)


def tabulating(x):
    return to.table([0.5] * 50_001)[0]


def spreading(x):
    return to.stage((1,) * 17, lambda *indices: x)[(0,) * 17]


def multiplying(x):
    return (x,) * 65


@pytest.mark.parametrize(
    "formula, limit",
    [
        (growing, "50,000"),
        (counting, "50,000"),
        (repeating, "500,000"),
        (staging, "1,000 stages"),
        (nesting, "16 deep"),
        (tabulating, "50,000"),
        (spreading, "at most 16"),
        (multiplying, "64 outputs"),
    ],
)
def test_a_definition_past_a_limit_names_it(formula, limit):
    with pytest.raises(ValueError, match=limit):
        lib.formula(formula)


def test_reductions_nested_to_the_limit(device):
    @lib.formula("[n] -> []")
    def nested(x):
        def nest(depth):
            return to.sum(x.shape, lambda k: x[k] * nest(depth - 1)) if depth else 1

        return nest(16)

    x = torch.tensor([0.25, 0.5, 0.5], dtype=torch.float64, requires_grad=True)
    nested(x).backward()
    assert x.grad.tolist() == pytest.approx([16 * 1.25**15] * 3)


def test_a_tensor_with_sixteen_named_axes(device):
    axes = ", ".join("abcdefghijklmnop")

    @lib.formula(f"[{axes}] -> [{axes[::-1].replace(' ,', ', ')}]")
    def reverse_axes(x):
        return lambda *indices: x[indices[::-1]]

    x = torch.randn([2, 1, 1, 3] * 4)
    assert torch.equal(reverse_axes(x), x.permute(*range(15, -1, -1)))
