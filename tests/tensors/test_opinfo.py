"""Each row of the table against PyTorch's own samples, in the interpreter and compiled."""

import random

import pytest
import torch

import torch_ops as to
from tests.tensors import opinfo
from tests.tensors.traced import Case, derivatives

pytestmark = pytest.mark.filterwarnings("ignore")
lib = to.Library("opinfo")


def check(name, most):
    compared = 0
    for label, run in opinfo.checks(opinfo.OPS[name], most):
        try:
            compared += bool(run())
        except Exception as error:
            raise AssertionError(label) from error
    assert compared or name in opinfo.ALWAYS_REFUSED


@pytest.mark.parametrize("name", opinfo.OPS)
def test_some_samples(name):
    check(name, 6)
    assert not {*opinfo.accepted_errors(opinfo.OPS[name])}


@pytest.mark.slow
@pytest.mark.parametrize("name", opinfo.OPS)
def test_every_sample(name):
    check(name, None)


def batch_of(names):
    """One formula for a sample of each of those operators."""
    parts = []
    for name in names:
        for function, inputs, _ in opinfo.cases(opinfo.OPS[name], torch.float64, 3):
            is_usable = all(x.numel() for x in inputs) and len(inputs) <= 4
            if is_usable and len(function(*inputs)) <= 2 and opinfo.compare(function, inputs, True):
                parts.append((function, inputs))
                break

    def together(*tensors):
        given = iter(tensors)
        return [y for function, own in parts for y in function(*[next(given) for _ in own])]

    return together, [x.detach().requires_grad_(x.requires_grad) for _, own in parts for x in own]


SHUFFLED = random.Random(0).sample(sorted(opinfo.OPS), len(opinfo.OPS))
BATCHES = [
    pytest.param(SHUFFLED[k : k + 10], id=str(k), marks=[pytest.mark.slow] * (k >= 20))
    for k in range(0, len(SHUFFLED), 10)
]


@pytest.mark.parametrize("names", BATCHES)
def test_compiled_samples(names):
    function, inputs = batch_of(names)
    outputs = function(*inputs)
    case = Case(function, inputs, outputs, is_named=True)
    dtypes = [torch.float64, *[torch.complex128] * any(x.is_complex() for x in inputs)]
    op = lib.formula(case.shapes, name="batch", dtypes=dtypes)(case.formula())
    compiled = lambda *xs: [y.to(own.dtype) for y, own in zip(op(*xs), outputs)]
    for got, wanted in zip(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1)):
        got = torch.where(wanted.isfinite(), got, wanted)
        torch.testing.assert_close(got, wanted, equal_nan=True, rtol=1e-5, atol=1e-6)
