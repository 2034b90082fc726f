"""`to.rand`, `to.randn` and the rows that draw."""

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_ops as to

lib = to.Library("random_numbers")
RARE = 1e-4  # the seeds are fixed, so this only says how far from chance a failure is


@lib.formula("[..., n] -> [..., n], [..., n], [..., n]")
def draws(x):
    return lambda i: to.rand(i), torch.rand_like(x), lambda i: to.randn(i)


@lib.formula
def drop(x, p: float = 0.3):
    return F.dropout(x, p)


def assert_independent(a, b):
    """Two uniform samples fill a grid of 16 by 16 evenly."""
    cells = (a.flatten() * 16).long() * 16 + (b.flatten() * 16).long()
    assert stats.chisquare(torch.bincount(cells, minlength=256)).pvalue > RARE


def test_the_distributions():
    first, second, normal = draws(torch.zeros(300, 1000))
    for uniform in (first, second):
        assert uniform.min() >= 0 and uniform.max() < 1
        assert stats.kstest(uniform.flatten(), "uniform").pvalue > RARE
    assert stats.kstest(normal.flatten(), "norm").pvalue > RARE


def test_elements_batch_elements_places_and_calls_are_independent():
    x = torch.zeros(8, 32, 512)
    first, second, normal = draws(x)
    for axis in range(3):
        for lag in (1, 2, 4):
            early, late = first.unflatten(axis, (-1, 2, lag)).unbind(axis + 1)
            assert_independent(early, late)
    assert_independent(
        first[0, :, :32].triu(1)[first[0, :, :32].triu(1) > 0],
        first[0, :, :32].T.triu(1)[first[0, :, :32].triu(1) > 0],
    )
    assert_independent(first, second)
    assert_independent(first, torch.special.ndtr(normal).clamp(max=0.999))
    assert_independent(first, draws(x)[0])


def test_the_seed_and_the_row_major_position_decide():
    def drawn(x, seed=3):
        torch.manual_seed(seed)
        return drop(x)

    x = torch.ones(6, 50, 400)
    assert torch.equal(drawn(x), drawn(x)) and not torch.equal(drawn(x), drawn(x, 4))
    assert torch.equal(drawn(x).flatten(), drawn(x.flatten()))
    assert torch.equal(drawn(x), drawn(x.transpose(0, 2).contiguous().transpose(0, 2)))
    expected, before = drawn(x), torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert torch.equal(drawn(x), expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_the_backward_has_the_same_mask(reentrant):
    x = torch.ones(10_000, requires_grad=True)
    y = drop(x) if reentrant is None else checkpoint(drop, x, use_reentrant=reentrant)
    torch.rand(1)
    y.sum().backward()
    assert torch.equal(x.grad, y) and abs((y == 0).float().mean() - 0.3) < 0.02


def test_the_ends_of_the_probability():
    x = torch.ones(1000)
    assert torch.equal(drop(x, 0), x) and not drop(x, 1).any()
    with pytest.raises(RuntimeError, match="probability"):
        drop(x, 1.5)


def test_vmap_obeys_randomness():
    x = torch.ones(2, 1000)
    assert torch.equal(*torch.vmap(drop, randomness="same")(x))
    assert not torch.equal(*torch.vmap(drop, randomness="different")(x))
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(drop)(x)


def test_steps_and_inlined_batches_draw_anew_and_a_stage_keeps_its_draw():
    @lib.formula("[t, n] -> [t, n], [t, n], [t, n]")
    def walk(x):
        def step(t, position):
            kick = to.stage(position.shape, lambda i: to.rand(i))
            return position + kick, (kick, position + kick)

        return *to.scan(x.shape[0], step, x[0])[1], draws(x)[0]

    kicks, positions, inlined = walk(torch.zeros(64, 256))
    assert_close(positions, kicks.cumsum(0))
    assert_independent(kicks[::2], kicks[1::2])
    assert_independent(inlined[::2], inlined[1::2])


def test_the_other_rows_that_draw():
    @lib.formula("[b, c, h, w] -> " + ", ".join(["[b, c, h, w]"] * 5))
    def others(x):
        new = torch.empty_like(x).uniform_(2, 4), x.clone().normal_(5, 2), torch.randn(*x.shape)
        return *new, torch.bernoulli(x / 4), F.dropout2d(x, 0.25)

    *results, planes = others(torch.ones(50, 40, 4, 5))
    moments = torch.tensor([[y.mean(), y.var()] for y in results])
    assert_close(
        moments, torch.tensor([[3, 1 / 3], [5, 4], [0, 1], [0.25, 3 / 16]]), atol=0.1, rtol=0
    )
    assert torch.equal(planes.amax((2, 3)), planes.amin((2, 3)))
    assert abs((planes == 0).float().mean() - 0.25) < 0.04
