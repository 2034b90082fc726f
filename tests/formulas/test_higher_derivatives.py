"""Derivatives of derivatives."""

import torch

import torch_ops as to
from benchmarks.workloads import mish_torch
from tests.common import workload_op

lib = to.Library("higher")


def derivatives(function, x, order):
    y = function(x)
    for _ in range(order):
        (y,) = torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)
        yield y


def test_a_cube_has_four_derivatives(device):
    @lib.formula
    def cube(x):
        return x**3

    x = torch.full((67,), 2.0, requires_grad=True)
    assert [y.unique().item() for y in derivatives(cube, x, 4)] == [12, 12, 6, 0]


def test_the_hessian_of_a_linear_formula_is_zeros(device):
    @lib.formula
    def triple(x):
        return 3 * x

    loss, x = lambda x: triple(x).sum(), torch.randn(3)
    assert torch.equal(torch.autograd.functional.hessian(loss, x), torch.zeros(3, 3))
    assert torch.equal(torch.func.hessian(loss)(x), torch.zeros(3, 3))


def test_mish_matches_pytorch_to_order_six(device):
    x = torch.linspace(-3, 3, 67, dtype=torch.float64, requires_grad=True)
    mish = workload_op("mish")
    torch.testing.assert_close(list(derivatives(mish, x, 6)), list(derivatives(mish_torch, x, 6)))


def test_order_fifteen_ends_in_a_result_or_the_limit():
    mish = workload_op("mish")
    x = torch.empty(3, device="meta", requires_grad=True)
    try:
        assert len(list(derivatives(mish, x, 15))) == 15
    except RuntimeError as error:
        assert "200,000" in str(error)


def test_only_what_a_needed_gradient_reads_is_saved():
    @lib.formula
    def affine(x, weight, bias):
        return x * weight + bias

    x, weight, bias = torch.randn(3, 5)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        affine(x.requires_grad_(), weight, bias.requires_grad_())
    assert [t.data_ptr() for t in saved] == [weight.data_ptr()]
