"""Scatters whose targets or loops have unusual extents."""

import pytest
import torch
import torch.nn.functional as F

import torch_ops as to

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
