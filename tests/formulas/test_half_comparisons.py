"""A number that is compared with a tensor's element is rounded to the tensor's dtype."""

import math

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("half_comparisons")
each_half = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


def every_number(dtype):
    return torch.arange(-(2**15), 2**15).short().view(dtype)


def comparisons(x, limit: float, count: int):
    return (
        *(x == 0.1, x != 0.3, x <= 0.1, x >= 0.7, x < 1e-7, x == 1e6, x == 2049),
        *(x == limit, x > limit, limit > x, x <= 2 * limit, x >= count),
        *(x.abs() > limit, -x == limit, x.clamp(min=0) <= limit),
        torch.where(x > 0, x, -x) > 0.1,
        *(x.float() > limit, x.float() == 0.1, x.abs().float() > 0.1, x.float().abs() > 0.1),
    )


@each_half
def test_comparisons_agree_with_pytorch_at_every_number(dtype, device):
    op, x = lib.formula(comparisons), every_number(dtype)
    info = torch.finfo(dtype)
    ties = [1 + info.eps / 2, 1 + 1.5 * info.eps, 1 + info.eps / 2 + 1e-12, 2 - info.eps / 2]
    small = [0.0, info.tiny, 0.7 * info.tiny, 1.5 * info.tiny * info.eps, 1e-60]
    large = [info.max, info.max * (1 + info.eps / 8), info.max * (1 + info.eps / 2), math.inf]
    spread = (torch.randn(40, dtype=torch.float64) * 10.0 ** torch.randint(-9, 9, [40])).tolist()
    for limit in [0.1, -0.7, 4.0, math.nan, *ties, *small, *large, *spread]:
        assert_close(op(x, limit, 2049), comparisons(x, limit, 2049), msg=f"limit={limit!r}")


@each_half
def test_reads_stages_and_extremes_are_elements_and_arithmetic_is_not(dtype, device):
    @lib.formula("[n] -> bool[n], bool[n], bool[], bool[n]", boundary=-math.inf)
    def found(x):
        copy = to.stage(x.shape, lambda i: x[i])
        top = to.amax(x.shape, lambda k: x[k])
        return (
            lambda i: x[i - 1] == 0.1,
            lambda i: copy[i] == 0.1,
            top == 0.1,
            lambda i: 2 * x[i] == 0.2,
        )

    results = [y.tolist() for y in found(torch.tensor([0.1, 0], dtype=dtype))]
    assert results == [[False, True], [True, False], True, [False, False]]


@each_half
def test_a_gradient_takes_the_forwards_side(dtype, device):
    def kinked(x, limit: float):
        return torch.where(x > limit, 2 * x, x) + x.clamp(min=0.7) + x.float() * 4

    def plain(x, limit):  # from PyTorch 2.14 on, its own clamp has another slope at the bound
        return torch.where(x > limit, 2 * x, x) + torch.where(x >= 0.7, x, 0.7) + x.float() * 4

    x = torch.tensor([0.1, 0.3, 0.7], dtype=dtype, requires_grad=True)
    op = lib.formula(kinked)
    for limit in (0.1, 0.3, 0.7):
        got, expected = (torch.autograd.grad(f(x, limit).sum(), x) for f in (op, plain))
        assert_close(got, expected, rtol=0, atol=0)


def test_each_tensor_rounds_to_its_own_dtype(device):
    @lib.formula("float32[...], float64[...] -> bool[...], bool[...], bool[...]")
    def mixed(x, y, limit: float):
        return x == 0.1, x == limit, y == limit

    assert all(mixed(torch.tensor(0.1), torch.tensor(0.1, dtype=torch.float64), 0.1))
