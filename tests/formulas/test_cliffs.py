"""Formulas whose plain loops would repeat work, by the counts of their loop trees."""

import itertools
import operator

import pytest
import torch
import torch.nn.functional as F

import torch_ops as to
from tests.formulas.interpreted import Schedule, interpreted, program_of
from tests.formulas.reference import as_tuple

lib = to.Library("cliffs")
NAMES = (f"formula{k}" for k in itertools.count())


def results(function, x):
    (y,) = as_tuple(function(x))
    seed = torch.linspace(-1, 2, y.numel(), dtype=x.dtype).view(y.shape)
    return y, *torch.autograd.grad(y, x, seed)


def cost(function, plain, shapes, boundary=None, **sizes):
    """The counts of the forward and the gradient together, for each element of the input.

    The trees and their kernels must both agree with `plain`.
    """
    op = lib.formula(shapes, boundary=boundary, name=next(NAMES))(function)
    shape = eval(shapes.split("->")[0], {}, sizes)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    schedule = Schedule()
    for ours in (interpreted(program_of(op, function, boundary), sizes, schedule), op):
        torch.testing.assert_close(results(ours, x), results(plain, x))
    return {name: count / x.numel() for name, count in schedule.counts.items()}


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_window_is_a_stencil_however_its_range_is_written(is_cut):
    def around(i, n):
        if is_cut:
            return to.range(to.maximum(i - 1, 0), to.minimum(i + 2, n))
        return to.range(i - 1, i + 2)

    def window(x):
        h, w = x.shape
        return lambda i, j: to.sum((around(i, h), around(j, w)), lambda a, b: x[a, b])

    def plain(x):
        return F.avg_pool2d(x[None], 3, 1, 1, divisor_override=1)[0]

    # Each element is written once in each direction, so the gradient does not scatter.
    assert cost(window, plain, "[h, w] -> [h, w]", "zeros", h=9, w=37)["writes"] == 2


def energy(x, t):
    return to.sum(x.shape[1], lambda c: x[t, c] ** 2)


def test_an_inner_sum_is_computed_once_under_a_range_that_varies():
    def running(x):
        return lambda i: to.sum(i + 1, lambda t: energy(x, t))

    def plain(x):
        return x.square().sum(1).cumsum(0)

    assert cost(running, plain, "[n, d] -> [n]", n=40, d=67)["loads"] < 4


def test_an_inner_sum_is_computed_once_for_all_the_windows_that_hold_it():
    def loudest(x):
        return lambda i: to.amax(9, lambda a: energy(x, i + a - 4))

    def plain(x):
        return F.pad(x.square().sum(1), (4, 4)).unfold(0, 9, 1).amax(1)

    assert cost(loudest, plain, "[n, d] -> [n]", "zeros", n=40, d=67)["loads"] < 6


@pytest.mark.parametrize("n", [256, 300])
def test_a_block_is_reduced_once_and_its_result_loaded_once(n):
    def scaled(x):
        return lambda i: x[i] / to.amax(128, lambda k: to.abs(x[i // 128 * 128 + k]))

    def plain(x):
        blocks = F.pad(x, (0, -n % 128)).view(-1, 128)
        return (blocks / blocks.abs().amax(1, keepdim=True)).flatten()[:n]

    assert cost(scaled, plain, "[n] -> [n]", "zeros", n=n)["loads"] < 10


@pytest.mark.parametrize(
    "is_rare",
    [lambda i, n: i == 0, lambda i, n: i >= n - 2, lambda i, n: (i >= 3) & (i <= 8)],
    ids=["first", "last two", "six between"],
)
def test_a_sum_on_the_side_not_taken_is_not_run(is_rare):
    def special(x):
        total = lambda i: to.sum(x.shape, lambda k: x[k] * x[k] * (k + i))
        return lambda i: to.where(is_rare(i, x.shape[0]), total(i), x[i])

    def plain(x):
        i = torch.arange(len(x))
        return torch.where(is_rare(i, len(x)), (x * x * (i + i[:, None])).sum(1), x)

    assert cost(special, plain, "[n] -> [n]", n=200)["steps"] < 20


def test_the_gradient_of_a_collision_goes_through_it_once():
    q = 13
    mix = torch.randn(q, q, dtype=torch.float64) / 4

    def step(f):
        def cell(i, k):
            pulled = [f[i + c - q // 2, c] for c in range(q)]
            moments = [to.tanh(sum(map(operator.mul, row, pulled))) for row in mix.tolist()]
            result = 0.0
            for c, row in enumerate(mix.tolist()):
                result = to.where(k == c, sum(map(operator.mul, row, moments)), result)
            return result

        return cell

    def plain(f):
        pulled = torch.stack([f[:, c].roll(q // 2 - c) for c in range(q)], 1)
        return (pulled @ mix.T).tanh() @ mix.T

    def tanh_calls(backward):
        lines = lib.formula(shapes, boundary=boundary)(step).source(backward=backward).splitlines()
        return sum(line.count("tanh(") for line in lines if not line.startswith("//"))

    shapes, boundary = f"[n, {q}] -> [n, {q}]", ("circular", None)
    assert cost(step, plain, shapes, boundary, n=37)["steps"] < 4
    assert 0 < tanh_calls(backward=True) <= tanh_calls(backward=False)
