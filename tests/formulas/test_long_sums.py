"""Sums that build up in memory keep their precision. In float32 alone these are off by 1%."""

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("long_sums")
COUNT = 10**6


def assert_accurate(total):
    assert_close(total, torch.full_like(total, COUNT / 10), rtol=1e-4, atol=0)


@pytest.fixture(autouse=True, params=[1, 3], ids="{} threads".format)
def _threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def tenths(*shape):
    return torch.full(shape, 0.1)


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.int64)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_scatter_over_a_range(batch, device):
    @lib.formula("[..., n], int64[..., n] -> [..., 4]")
    def over_a_range(w, ids):
        return to.scatter_add(4, to.range(1, w.shape[0]), lambda k: (ids[k], w[k]))

    assert_accurate(over_a_range(tenths(*batch, COUNT + 1), zeros(*batch, COUNT + 1))[..., 0])


def test_a_histogram_with_every_term_in_one_of_many_bins(device):
    @lib.formula("[n], int64[n] -> [bins]")
    def histogram(w, ids, bins: int):
        return to.scatter_add(bins, w.shape, lambda k: (ids[k], w[k]))

    assert_accurate(histogram(tenths(COUNT), zeros(COUNT), 256)[0])


def test_a_scatter_whose_extent_is_read_from_a_tensor(device):
    @lib.formula("[], int64[] -> [4]")
    def repeated(w, count):
        return to.scatter_add(4, count, lambda k: (k // COUNT, w))

    assert_accurate(repeated(tenths(), torch.tensor(COUNT))[0])


def test_a_histogram_of_each_row_that_is_used_at_once(device):
    @lib.formula("[r, n], int64[r, n] -> [r, 40]")
    def doubled(w, ids):
        counts = to.scatter_add((w.shape[0], 40), w.shape, lambda r, k: ((r, ids[r, k]), w[r, k]))
        return lambda r, j: counts[r, j] + counts[r, 0]

    assert_accurate(doubled(tenths(2, COUNT), zeros(2, COUNT))[:, 1])


@pytest.mark.parametrize("width", [1, 3])
def test_the_gradient_of_a_bag(width, device):
    @lib.formula("[v, d], int64[n], int64[r] -> [r - 1, d]")
    def bag(table, ids, starts):
        members = lambda r: to.range(starts[r], starts[r + 1])
        return lambda r, c: to.sum(members(r), lambda k: table[ids[k], c])

    table = torch.ones(4, width, requires_grad=True)
    bag(table, zeros(COUNT), torch.tensor([0, 7, COUNT])).backward(tenths(2, width))
    assert_accurate(table.grad[0])


def test_the_gradient_of_a_short_period(device):
    @lib.formula("[m], [n] -> [n]", boundary="circular")
    def tiled(pattern, x):
        return lambda i: pattern[i] * x[i]

    pattern, x = torch.ones(2, requires_grad=True), tenths(2 * COUNT)
    tiled(pattern, x).backward(torch.ones_like(x))
    assert_accurate(pattern.grad)
