"""What is not taken, not read or not used raises nothing and adds nothing to any derivative."""

import pytest
import torch

import torch_ops as to

lib = to.Library("guards")


def inline(x):
    return lambda i: to.where(x[i] > 0, to.sqrt(x[i]), 0)


def inlined_stage(x):
    root = to.stage(x.shape, lambda i: to.sqrt(x[i]))
    return lambda i: to.where(x[i] > 0, root[i], 0)


def stored_stage(x):
    # A reduction over a run-time range cannot be inlined.
    root = to.stage(x.shape, lambda i: to.sum(to.range(i, x.shape[0]), only(i, x)))
    return lambda i: to.where(x[i] > 0, root[i], 0)


def only(i, x):
    return lambda k: to.where(k == i, to.sqrt(x[k]), 0)


def scattered(x):
    root = to.scatter_add(x.shape, x.shape, lambda k: (x.shape[0] - 1 - k, to.sqrt(x[k])))
    return lambda i: to.where(x[i] > 0, root[x.shape[0] - 1 - i], 0)


def chained_stages(x):
    quarter = to.stage(x.shape, lambda i: x[i] ** 0.25)
    root = to.stage(x.shape, lambda i: quarter[i] * quarter[i])
    return lambda i: to.where(x[i] <= 0, 0, root[i])


def behind_a_linear_stage(x):
    root = to.stage(x.shape, lambda i: to.sqrt(x[i]))
    twice = to.stage(x.shape, lambda i: 2 * root[i])
    return lambda i: to.where(x[i] > 0, twice[i] / 2, 0)


def behind_copies_and_a_scatter(x):
    last = x.shape[0] - 1
    root = to.stage(x.shape, lambda i: to.sqrt(x[i]))
    copy = to.stage(x.shape, lambda i: root[i])
    flipped = to.scatter_add(x.shape, x.shape, lambda k: (last - k, -copy[k]))
    shifted = to.stage(x.shape, lambda i: 1 - flipped[i])
    return lambda i: to.where(x[i] > 0, shifted[last - i] - 1, 0)


@pytest.mark.parametrize(
    "formula",
    [
        inline,
        inlined_stage,
        stored_stage,
        scattered,
        chained_stages,
        behind_a_linear_stage,
        behind_copies_and_a_scatter,
    ],
)
def test_where_guards_a_singularity(formula, device):
    op = lib.formula("[n] -> [n]")(formula)
    for repeats in (1, 23):
        x = torch.tensor([-1.0, 0, 4] * repeats, requires_grad=True)
        ones = torch.ones_like(x)
        y = op(x)
        (first,) = torch.autograd.grad(y, x, ones, create_graph=True)
        (second,) = torch.autograd.grad(first, x, ones)
        _, tangent = torch.func.jvp(op, (x.detach(),), (ones,))
        assert y.tolist() == pytest.approx([0, 0, 2] * repeats)
        assert first.tolist() == tangent.tolist() == pytest.approx([0, 0, 0.25] * repeats)
        assert second.tolist() == pytest.approx([0, 0, -0.03125] * repeats)


def test_a_value_that_is_both_guarded_and_plainly_used_keeps_its_singularity(device):
    @lib.formula
    def twice(x):
        root = to.sqrt(x)
        return to.where(x > 1, root, 0) + root

    x = torch.tensor([0, 0.25, 4], requires_grad=True)
    twice(x).backward(torch.ones(3))
    assert x.grad.tolist() == [torch.inf, 1, 0.5]


@pytest.mark.parametrize("length", [1, 67])
def test_where_guards_a_read(length, device):
    @lib.formula("[n], int64[n] -> [n], [n]")
    def previous(x, index):
        valid = lambda i: (index[i] >= 0) & (index[i] < x.shape[0])
        return lambda i: to.where(i > 0, x[i - 1], 0), lambda i: to.where(valid(i), x[index[i]], -1)

    x = torch.arange(1.0, length + 1, requires_grad=True)
    shifted, gathered = previous(x, torch.tensor([2**40, -1, 0] * 23)[:length])
    assert shifted.tolist() == list(range(length))
    assert gathered.tolist() == ([-1, -1, 1] * 23)[:length]
    shifted.backward(torch.ones(length))
    assert x.grad.tolist() == [1] * (length - 1) + [0]


@pytest.mark.parametrize("staged", [False, True])
def test_an_element_that_nothing_reads_has_no_gradient(staged, device):
    @lib.formula("[n] -> [n // 2]")
    def even_logs(x):
        logs = to.stage(x.shape, lambda k: to.log(x[k]))
        return lambda i: logs[2 * i] if staged else to.log(x[2 * i])

    for repeats in (1, 34):
        x = torch.tensor([1.0, 0, 2, 0] * repeats, requires_grad=True)
        even_logs(x).backward(torch.ones(2 * repeats))
        assert x.grad.tolist() == [1, 0, 0.5, 0] * repeats


@pytest.mark.parametrize("length", [1, 67])
def test_an_output_that_nothing_uses_adds_no_gradient(length, device):
    @lib.formula
    def pair(x):
        return 2 * x, to.sqrt(x)

    x = torch.zeros(length, requires_grad=True)
    pair(x)[0].backward(torch.ones(length))
    assert x.grad.tolist() == [2] * length


def test_a_read_of_zeros_times_infinity_is_nan(device):
    @lib.formula("[n], [n] -> [n]", boundary="zeros")
    def weighted(x, weight):
        return lambda i: x[i + 1] * weight[i]

    for length in (1, 67):
        y = weighted(torch.ones(length), torch.full((length,), torch.inf))
        assert y[-1].isnan() and y[:-1].isposinf().all()
