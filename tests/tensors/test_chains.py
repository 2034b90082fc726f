"""Random chains of whole-tensor operators agree with eager PyTorch to second order."""

import pytest
import torch

import torch_ops as to
from tests.tensors import chains
from tests.tensors.traced import Case, derivatives

lib = to.Library("chains")


def compiled(case):
    return lib.formula(case.shapes, name="chain", dtypes=[torch.float64])(case.formula())


@pytest.mark.parametrize(
    "start", [0, 40, *(pytest.param(k, marks=pytest.mark.slow) for k in range(80, 2000, 40))]
)
def test_in_the_interpreter(start):
    assert sum(chains.check(seed) for seed in range(start, start + 40)) >= 25


@pytest.mark.parametrize(
    "start", [5000, *(pytest.param(k, marks=pytest.mark.slow) for k in range(5003, 5090, 3))]
)
def test_compiled(start):
    assert sum(chains.check(seed, compiled, order=1) for seed in range(start, start + 3)) >= 1


def test_a_running_product_over_a_flattened_view():
    """The gradient's loop of steps must not be split as the view's other readers are."""
    function = lambda x: [x.view(-1, x.shape[-1]).prod(0).prod(0)]
    inputs = [torch.randn(3, 3, 4, dtype=torch.float64, requires_grad=True)]
    formula = Case(function, inputs, function(*inputs), is_named=True).interpreted()
    torch.testing.assert_close(derivatives(formula, inputs, 2), derivatives(function, inputs, 2))
