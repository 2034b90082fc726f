"""Work on attributes and sizes alone is done in float64, as Python does it."""

import math

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("attribute_precision")


def adam(mean, square, grad, beta: float, step: int, rate: float, decay: float):
    mean = beta * mean + (1 - beta) * grad
    square = square + (1 - beta) * grad**2
    return mean / (1 - beta**step), square, grad + rate * decay


def test_arithmetic_on_attributes_keeps_double_precision(device):
    op = lib.formula(adam)
    mean, square, grad = torch.zeros(37), torch.zeros(37), torch.rand(37, requires_grad=True)
    # The last two are beyond float32, but their product is not.
    arguments = mean, square, grad, 0.999999, 3, 1e-60, 1e60
    for got, expected in zip(op(*arguments), adam(*arguments), strict=True):
        assert_close(got, expected, rtol=1e-6, atol=0)
        gradients = (torch.autograd.grad(y.sum(), grad, retain_graph=True) for y in (got, expected))
        assert_close(*gradients, rtol=1e-6, atol=0)


def test_functions_and_comparisons_of_attributes(device):
    @lib.formula
    def mixed(x, tiny: float, limit: float):
        loss = 1 - to.clamp(to.exp(-tiny), 0, 2)
        return x * loss, to.where(1 + tiny > limit, x, -x)

    x = torch.ones(3)
    scaled, signed = mixed(x, 1e-9, 1.0)
    assert_close(scaled, x * (1 - math.exp(-1e-9)), rtol=1e-6, atol=0)
    assert torch.equal(signed, x)


@pytest.mark.parametrize("fraction", [0.5, 0.29, 0.99999999])
def test_an_extent_computed_from_a_float_attribute(fraction, device):
    @lib.formula("[n] -> []")
    def count_first(x, fraction: float):
        count = (x.shape[0] * fraction).long()
        copies = to.scatter_add(count, x.shape, lambda k: (k, x[k]), boundary="zeros")
        return to.sum(count, lambda k: copies[k])

    x = torch.ones(100, requires_grad=True)
    y = count_first(x, fraction)
    assert y == torch.autograd.grad(y, x)[0].sum() == int(100 * fraction)
