"""A range on the side of `where` that is not taken is not run, however long it is.

A failure here is a hang.
"""

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to
from tests.formulas.interpreted import interpreted, program_of

lib = to.Library("untaken_ranges")
ENDLESS = 2**63 - 1


def head(x, stop):
    return to.sum(stop, lambda k: x[k] ** 2)


def plain(x, stop, valid):
    return lambda r: to.where(valid[r], head(x, stop[r]), 0)


def on_the_other_side(x, stop, valid):
    return lambda r: to.where(~valid[r] | (stop[r] < 0), 0, head(x, stop[r]))


def in_a_condition_too(x, stop, valid):
    def element(r):
        total = head(x, stop[r])
        return to.where(valid[r], to.where(total > -1, total, -1), 0)

    return element


def under_a_condition_that_sums(x, stop, valid):
    def element(r):
        total = head(x, stop[r])
        count = to.sum(valid[r].long(), lambda k: k + 1)
        return to.where(count > 0, total, 0)

    return element


def needed_by_one_term_of_a_sum(x, stop, valid):
    (n,) = x.shape
    return lambda r: to.sum(n, lambda j: to.where(valid[r] & (j == 1), head(x, stop[r]), 0))


def inside_an_extreme(x, stop, valid):
    return lambda r: to.where(valid[r], to.amax(stop[r], lambda j: head(x, j + 1)), 0)


def as_an_extent(x, stop, valid):
    return lambda r: to.where(valid[r], head(x, to.sum(stop[r], lambda k: 1)), 0)


@pytest.mark.parametrize(
    ("in_interpreter", "device"),
    [(True, "cpu"), (False, "cpu"), pytest.param(False, "cuda", marks=pytest.mark.cuda)],
    indirect=["device"],
)
@pytest.mark.parametrize(
    "formula",
    [
        plain,
        on_the_other_side,
        in_a_condition_too,
        under_a_condition_that_sums,
        needed_by_one_term_of_a_sum,
        inside_an_extreme,
        as_an_extent,
    ],
)
def test_a_range_from_data(formula, in_interpreter, device):
    op = lib.formula("[n], int64[r], bool[r] -> [r]")(formula)
    if in_interpreter:
        run = interpreted(program_of(op, formula), {"n": 4, "r": 3})
        op = lambda *inputs: run(*inputs)[0]
    x = torch.tensor([1.0, 2, 3, 4], dtype=torch.float64, requires_grad=True)
    y = op(x, torch.tensor([3, ENDLESS, 1]), torch.tensor([True, False, True]))
    assert y.tolist() == [14, 0, 1]
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].tolist() == [4, 4, 6, 0]


def test_forward_derivatives_of_an_extreme_over_a_range_from_data(device):
    @lib.formula("[n], int64[r], bool[r] -> [r]", boundary="circular")
    def largest_square(x, stop, valid):
        return lambda r: to.where(valid[r], to.amax(stop[r], lambda k: x[k] ** 2), 1)

    def total(x):
        return largest_square(x, torch.tensor([2, ENDLESS]), torch.tensor([True, False])).sum()

    x = torch.tensor([1.0, 2, 3])
    assert torch.func.jvp(total, (x,), (x,))[1].item() == 8
    assert torch.func.jvp(torch.func.grad(total), (x,), (x,))[1].tolist() == [0, 4, 0]


def test_a_range_that_only_some_of_a_batch_take(device):
    op = lib.formula("[n], int64[r], bool[..., r] -> [..., r]")(plain)
    x, stop = torch.ones(4, requires_grad=True), torch.tensor([3, ENDLESS])
    y = op(x, stop, torch.tensor([[False, False], [True, False]]))
    assert y.tolist() == [[0, 0], [3, 0]]
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2, 2, 0]


def test_a_range_from_an_attribute_under_a_condition_on_it(device):
    @lib.formula("[n] -> []")
    def first(x, count: int):
        return to.where(count <= x.shape[0], head(x, count), 0)

    x = torch.ones(4, requires_grad=True)
    for count, gradient in [(2, [2, 2, 0, 0]), (ENDLESS, [0] * 4)]:
        y = first(x, count)
        assert (y, torch.autograd.grad(y, x)[0].tolist()) == (sum(gradient) / 2, gradient)


def test_a_range_from_an_attribute_that_no_element_takes_on_the_cpu():
    @lib.formula("[n], bool[n] -> [n]", boundary="zeros")
    def windows(x, valid, width: int):
        return lambda i: to.where(valid[i], to.sum(width, lambda k: x[i + k]), 0)

    x, valid = torch.randn(67, requires_grad=True), torch.rand(67) < 0.5
    expected = torch.nn.functional.pad(x, (0, 4)).unfold(0, 5, 1).sum(1) * valid
    assert_close(windows(x, valid, 5), expected)
    y = windows(x, torch.zeros_like(valid), ENDLESS)
    assert not y.any() and not torch.autograd.grad(y.sum(), x)[0].any()


@pytest.mark.parametrize("enclosed_by", ["output", "sum"])
def test_a_range_up_to_an_extreme_of_nothing_is_not_run(enclosed_by, device):
    def up_to_the_peak(x):
        n = x.shape[1]

        def cell(i, j):
            return to.sum(to.argmax(n, lambda k: x[i, k]), lambda k: x[i, k]) * x[i, j]

        return cell if enclosed_by == "output" else lambda i, _: to.sum(n, lambda j: cell(i, j))

    shapes = "[m, n] -> [m, n]" if enclosed_by == "output" else "[m, n] -> [m, 1]"
    op = lib.formula(shapes, boundary="zeros", name=f"peak_in_{enclosed_by}")(up_to_the_peak)
    x = torch.zeros(3, 0, requires_grad=True)
    assert op(x).sum().item() == 0 and torch.autograd.grad(op(x).sum(), x)[0].shape == (3, 0)
    assert op(torch.tensor([[1.0, 2, 4]])).sum().item() == 3 * 7
