"""CUDA cuts a linear row into blocks. Resets and extreme numbers must act as in a plain loop."""

import math
import random

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("linear_rows")
LENGTHS = [1, 2, 16, 37, 100]


@lib.formula("[t], [t], bool[t] -> [t]")
def segments(a, x, starts):
    step = lambda y, t: to.where(starts[t], x[t], a[t] * y[t - 1] + x[t])
    return to.recurrence(x.shape, step, boundary=0)


@lib.formula("[n] -> [n]")
def running_product(x):
    return x.cumprod(0)


def by_loop(a, x, starts):
    rows = [x.new_zeros(())]
    for factor, term, is_start in zip(a, x, starts):
        rows.append(term if is_start else factor * rows[-1] + term)
    return torch.stack(rows[1:])


def with_some(x, choices, rng):
    for _ in range(rng.randrange(4)):
        x[rng.randrange(len(x))] = rng.choice(choices)
    return x


def test_what_is_not_finite_ends_at_a_reset(device):
    for seed in range(200):
        rng = random.Random(seed)
        n, odd = rng.choice(LENGTHS), [math.nan, math.inf, -math.inf, 0]
        a = with_some(torch.randn(n), odd, rng)
        x = with_some(torch.randn(n) * (torch.rand(n) < 0.7), odd, rng).requires_grad_()
        starts, cotangent = torch.rand(n) < 0.15, with_some(torch.randn(n), odd, rng)
        results = []
        for y in (segments(a, x, starts), by_loop(a, x, starts)):
            both = torch.stack([y, *torch.autograd.grad(y, x, cotangent)])
            # An infinite factor gives an infinity or a NaN, depending on the order of the sums.
            results.append(both.nan_to_num(1e9, 1e9, 1e9))
        assert_close(*results, rtol=1e-4, atol=1e-4, msg=f"seed {seed}: {results}")


@pytest.mark.parametrize("n", LENGTHS[2:])
@pytest.mark.parametrize(
    ("first", "factors"),
    [
        (1e30, [1e-15, -1e-15, 1e-15, 1e-15]),
        (-1e-30, [1e15, 1e15, -1e15, 1e15]),
        (1e30, [1e-22, 1e-22, 1e22, 1e22]),
        (0, [1e30] * 4),
        (2, [1, math.inf, -1, 1]),
        (-math.inf, [1e-30] * 4),
    ],
)
def test_only_the_row_itself_overflows_or_underflows(device, n, first, factors):
    for place in range(1, n - 3):
        x = torch.ones(n)
        x[0], x[place : place + 4] = first, torch.tensor(factors)
        expected = x.double().cumprod(0).float()
        assert_close(running_product(x), expected, rtol=3e-5, atol=0)
