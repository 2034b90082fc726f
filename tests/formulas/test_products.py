"""Sums that are large enough for the host's matrix product keep the promises of any other sum."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import torch_ops as to
from tests.formulas.trials import thread_count
from torch_ops.hosts import as_numpy

lib = to.Library("products")


@lib.formula("[..., m, k], [..., k, n] -> [..., m, n]")
def matmul(a, b):
    return lambda i, j: to.sum(a.shape[1], lambda k: a[i, k] * b[k, j])


@lib.formula("[..., n, d], [..., n, d], [..., n, d] -> [..., n, d]")
def attend(q, k, v):
    score = lambda i, j: to.sum(k.shape[1], lambda c: q[i, c] * k[j, c])
    top = lambda i: to.amax(i + 1, lambda j: score(i, j))
    weight = lambda i, j: to.exp(score(i, j) - top(i))
    total = lambda i: to.sum(i + 1, lambda j: weight(i, j))
    return lambda i, c: to.sum(i + 1, lambda j: weight(i, j) * v[j, c]) / total(i)


def attend_torch(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1)


def uses_library(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return any(event.name in ("aten::addmm_", "aten::baddbmm_") for event in profile.events())


def with_gradients(function, inputs):
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    out = function(*inputs)
    seed = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    return [out, *torch.autograd.grad(out, [x for x in inputs if x.requires_grad], seed)]


def assert_like(op, plain, inputs, tolerance=1e-4):
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    for got, expected in zip(with_gradients(op, inputs), with_gradients(plain, wide), strict=True):
        assert_close(got.double(), expected, rtol=0, atol=tolerance * expected.abs().max().item())


@pytest.mark.parametrize(
    ("m", "k", "n", "is_large"),
    [(65, 64, 64, True), (64, 64, 64, False), (200, 8, 200, True), (200, 7, 200, False)],
)
def test_the_sizes_choose_the_library(m, k, n, is_large, device):
    a, b = torch.randn(m, k), torch.randn(k, n)
    assert_like(matmul, torch.matmul, [a, b])
    assert uses_library(lambda: matmul(a, b)) == is_large


@pytest.mark.parametrize("batches", [((3,), (3,)), ((3,), ()), ((2, 1), (3,))])
def test_batches_that_broadcast(batches, device):
    inputs = [torch.randn(*batches[0], 70, 80), torch.randn(*batches[1], 80, 60)]
    assert_like(matmul, torch.matmul, inputs)


@pytest.mark.parametrize("n", [2, 64])
def test_a_long_sum_stays_accurate(n, device):
    k = 1 << 18
    total = matmul(torch.full((n, k), 0.1), torch.ones(k, n))
    assert_close(total, torch.full_like(total, k / 10), rtol=7e-5, atol=0)


def test_bfloat16_is_rounded_once(device):
    a, b = torch.randn(64, 3000).bfloat16(), torch.randn(3000, 64).bfloat16()
    assert uses_library(lambda: matmul(a, b))
    assert_close(matmul(a, b).double(), a.double() @ b.double(), rtol=2**-8, atol=1e-3)


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_a_lower_matmul_precision_changes_nothing(precision, device):
    torch.set_float32_matmul_precision(precision)
    try:
        assert_like(matmul, torch.matmul, [torch.randn(256, 256), torch.randn(256, 256)], 2e-6)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_modes_and_autocast_do_not_reach_the_library():
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            seen.append(function.name())
            return function(*arguments, **(options or {}))

    a, b = torch.randn(80, 80), torch.randn(80, 80)
    expected = matmul(a, b)
    with Recorder():
        recorded = matmul(a, b)
    assert torch.equal(recorded, expected) and seen == ["products::matmul"]
    with torch.autocast("cpu"):
        assert torch.equal(matmul(a, b), expected)
    with torch.inference_mode():
        assert torch.equal(matmul(a, b), expected)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_attention_over_several_tiles(threads, device):
    with thread_count(threads):
        assert_like(attend, attend_torch, [torch.randn(6, 601, 9) for _ in range(3)])


def test_a_nan_outside_a_range_adds_nothing(device):
    q, k, v = (torch.randn(2, 601, 9) for _ in range(3))
    expected = attend_torch(q, k, v)
    k[1, 590], v[1, 580] = math.inf, math.nan
    got = attend(q, k, v)
    assert_close([got[0], got[1, :580]], [expected[0], expected[1, :580]], atol=1e-4, rtol=0)
    assert got[1, 580:].isnan().all()


def test_a_nan_behind_a_mask_of_minus_infinity_spreads_as_in_pytorch(device):
    @lib.formula("[m, d], [n, d], [n, d] -> [m, d]")
    def masked(q, k, v):
        (m, d), n = q.shape, k.shape[0]
        dot = lambda i, j: to.sum(d, lambda c: q[i, c] * k[j, c])
        score = to.stage((m, n), lambda i, j: to.where(j <= i, dot(i, j), -math.inf))
        weight = lambda i, j: to.exp(score[i, j] - to.amax(n, lambda c: score[i, c]))
        total = lambda i: to.sum(n, lambda j: weight(i, j))
        return lambda i, c: to.sum(n, lambda j: weight(i, j) * v[j, c]) / total(i)

    def plain(q, k, v):
        return (q @ k.T + q.new_full((len(q), len(k)), -math.inf).triu(1)).softmax(-1) @ v

    q, k, v = torch.randn(700, 9), torch.randn(1100, 9), torch.randn(1100, 9)
    assert_like(masked, plain, [q, k, v])
    for row in (234, 1099):  # the first of a tile, and one that every row masks
        spoilt = v.index_fill(0, torch.tensor(row), math.inf)
        assert_close(masked(q, k, spoilt), plain(q, k, spoilt), equal_nan=True, atol=1e-4, rtol=0)


def test_a_softmax_of_huge_scores_picks_one_row(device):
    q, k, v = (torch.randn(2, 601, 9) for _ in range(3))
    chosen = (q.double() @ k.double().mT + torch.full((601, 601), -math.inf).triu(1)).argmax(-1)
    out, _, _, grad_v = with_gradients(attend, [q * 2**60, k, v])
    assert torch.equal(out, v.take_along_dim(chosen[..., None], -2))
    assert grad_v.isfinite().all()


def test_a_bad_label_raises_from_within_a_tile():
    @lib.formula("[m, d], [n, d], int64[m] -> [m]")
    def losses(x, w, label):
        (m, d), n = x.shape, w.shape[0]
        logit = to.stage((m, n), lambda i, j: to.sum(d, lambda k: x[i, k] * w[j, k]))
        top = to.stage(m, lambda i: to.amax(n, lambda j: logit[i, j]))
        total = to.stage(m, lambda i: to.sum(n, lambda j: to.exp(logit[i, j] - top[i])))
        return lambda i: to.log(total[i]) + top[i] - logit[i, label[i]]

    x, w, label = torch.randn(1000, 16), torch.randn(1100, 16), torch.randint(1100, (1000,))
    plain = lambda x, w, label: F.cross_entropy(x @ w.T, label, reduction="none")
    assert_like(losses, plain, [x, w, label])
    label[900] = 1100
    with pytest.raises(IndexError, match="index 1100 is out of range"):
        losses(x, w, label)


def test_the_weight_of_a_long_scan(device):
    @lib.formula("[t, b, h], [h, h] -> [b, h]")
    def recurrent(x, w):
        def step(t, state):
            mixed = lambda b, j: to.sum(w.shape[0], lambda k: state[b, k] * w[j, k])
            return lambda b, j: to.tanh(x[t, b, j] + mixed(b, j)) / 64 + state[b, j] * 0.99, None

        return to.scan(x.shape[0], step, to.stage(x.shape[1:], lambda b, j: 0.0))[0]

    def plain(x, w):
        state = torch.zeros_like(x[0])
        for row in x:
            state = torch.tanh(row + state @ w.T) / 64 + state * 0.99
        return state

    inputs = [torch.randn(300, 48, 80), torch.randn(80, 80) / 9]
    assert_like(recurrent, plain, inputs)
    assert uses_library(lambda: recurrent(*inputs))


def test_numpy():
    a, b = torch.randn(70, 80), torch.randn(80, 90)
    on_numpy = as_numpy(matmul)
    assert_close(torch.from_numpy(on_numpy(a.numpy(), b.numpy())), matmul(a, b))
    assert uses_library(lambda: on_numpy(a.numpy(), b.numpy()))


def test_a_forked_child_multiplies_in_its_own_loops(run_python):
    printed = run_python(
        """
        import os
        import torch
        from tests.formulas.test_products import matmul

        a = torch.ones(300, 300)
        matmul(a, a)
        if os.fork() == 0:
            print(int(matmul(a, a)[7, 7]), flush=True)
            os._exit(0)
        os.wait()
    """,
        timeout=120,
    )
    assert printed.split() == ["300"]
