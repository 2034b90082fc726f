"""Scatters whose targets or loops have unusual extents."""

import pytest
import torch
import torch.nn.functional as F

import torch_ops as to
from tests.common import assert_close_with_gradients

lib = to.Library("scatters")


def test_a_scatter_whose_extent_and_index_hold_reductions(device):
    @lib.formula("[..., n], [m] -> [..., m, n]")
    def marks(x, y):
        (n,), (m,) = x.shape, y.shape
        count, row = to.argmax(n, lambda k: x[k]), to.argmax(m, lambda j: y[j])
        return to.scatter_add((m, n), count, lambda k: ((row, k), 1.0), boundary="zeros")

    x, y = torch.randn(5, 37), torch.randn(4)
    before_the_top = torch.arange(37) < x.argmax(1)[:, None, None]
    assert torch.equal(marks(x, y), (before_the_top * F.one_hot(y.argmax(), 4)[:, None]).float())


@pytest.mark.parametrize("kept", [0, 2, 5, 9])
def test_rows_past_the_end_of_a_scatter_are_dropped(kept, device):
    @lib.formula("[..., n, w] -> [..., n, w]")
    def centre_first_rows(x, m: int):
        totals = to.scatter_add(m, x.shape, lambda i, k: (i, x[i, k]), boundary="zeros")
        return lambda i, j: x[i, j] - totals[i]

    x = torch.randn(2, 5, 37, requires_grad=True)
    got = centre_first_rows(x, kept)
    expected = x - x.sum(-1, keepdim=True) * (torch.arange(5) < kept)[:, None]
    assert_close_with_gradients(got, expected, x)
