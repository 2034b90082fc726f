"""Each way of arranging loops, at sizes large enough for threads, blocks and long sums."""

import pytest
import torch
import torch.nn.functional as F

import torch_ops as to

lib = to.Library("schedules")


@lib.formula("[m, k], [k, n] -> [m, n]")
def matmul(a, b):
    return lambda i, j: to.sum(a.shape[1], lambda k: a[i, k] * b[k, j])


@lib.formula("[m, d], [n, d] -> [m]")
def nearest(x, y):
    def distance2(i, j):
        return to.sum(x.shape[1], lambda k: (x[i, k] - y[j, k]) ** 2)

    return lambda i: to.amin(y.shape[0], lambda j: distance2(i, j))


@lib.formula("[m, 2], [n, 2] -> [m]")
def potential(x, y):
    def distance2(i, j):
        return to.sum(2, lambda k: (x[i, k] - y[j, k]) ** 2)

    return lambda i: to.sum(y.shape[0], lambda j: to.rsqrt(distance2(i, j) + 1))


@lib.formula("[..., n] -> [..., n]")
def softmax(x):
    (n,) = x.shape
    top = to.amax(n, lambda k: x[k])
    shifted = to.stage(n, lambda k: to.exp(x[k] - top))
    return lambda i: shifted[i] / to.sum(n, lambda k: shifted[k])


@lib.formula("[m, n] -> [n], [m], []")
def margins(a):
    m, n = a.shape
    return (
        lambda j: to.sum(m, lambda i: a[i, j]),
        lambda i: to.amax(n, lambda j: a[i, j]),
        to.sum((m, n), lambda i, j: a[i, j] ** 2),
    )


@lib.formula("[..., h, w], [p, p] -> [..., h, w]", boundary="reflect")
def convolve(u, weight):
    p = weight.shape[0]
    return lambda i, j: to.tanh(
        to.sum((p, p), lambda a, b: weight[a, b] * u[i + a - p // 2, j + b - p // 2])
    )


def convolve_torch(u, weight):
    padded = F.pad(u[:, None], (len(weight) // 2,) * 4, mode="reflect")
    return F.conv2d(padded, weight[None, None])[:, 0].tanh()


@lib.formula("[..., h, w] -> [..., h // 2, w // 2]")
def max_pool(u):
    return lambda i, j: to.amax((2, 2), lambda a, b: u[2 * i + a, 2 * j + b])


@lib.formula("[n] -> [n]")
def running_mean(x):
    return lambda i: to.sum(to.range(0, i + 1), lambda k: x[k]) / (i + 1)


@lib.formula("[v, d], int64[n] -> [n, d]")
def embed(table, ids):
    return lambda i, k: table[ids[i], k]


@lib.formula("[n], int64[n], [bins] -> [bins]")
def histogram(weight, ids, prior):
    counts = to.scatter_add(prior.shape, weight.shape, lambda k: ((ids[k],), weight[k]))
    return lambda i: counts[i] + prior[i]


@lib.formula("[..., m, d], [n, d], [n] -> [..., m, d]")
def mean_shift(x, y, bias):
    n, d = y.shape

    def element(i, c):
        def score(j):
            return bias[j] - to.sum(d, lambda k: (x[i, k] - y[j, k]) ** 2)

        def weight(j):
            return to.exp(score(j) - to.amax(n, score))

        return to.sum(n, lambda j: weight(j) * y[j, c]) / to.sum(n, weight)

    return element


def mean_shift_torch(x, y, bias):
    return (bias - ((x[..., None, :] - y) ** 2).sum(-1)).softmax(-1) @ y


@lib.formula("[m, d], [n, d] -> [m], [n]")
def both_ways(x, y):
    """Its pairs are needed by row and by column, so no one row of them is enough."""

    def near(i, j):
        return to.exp(-to.sum(x.shape[1], lambda k: (x[i, k] - y[j, k]) ** 2))

    rows = to.stage(x.shape[0], lambda i: to.sum(y.shape[0], lambda j: near(i, j)))
    return rows, lambda j: to.sum(x.shape[0], lambda i: near(i, j) * rows[i])


def both_ways_torch(x, y):
    near = (-((x[:, None] - y) ** 2).sum(-1)).exp()
    return near.sum(1), near.sum(1) @ near


@lib.formula("[..., c, h, w], [c] -> [..., c, h, w]")
def channel_softmax(x, scale):
    def element(k, i, j):
        top = to.amax(x.shape[0], lambda c: x[c, i, j])
        total = to.sum(x.shape[0], lambda c: to.exp(x[c, i, j] - top))
        return scale[k] * to.exp(x[k, i, j] - top) / total

    return element


def channel_softmax_torch(x, scale):
    return scale[:, None, None] * x.softmax(-3)


@lib.formula("[b, c, n] -> [b, c, n]")
def batch_norm(x):
    b, c, n = x.shape
    mean = to.stage(c, lambda j: to.sum((b, n), lambda i, k: x[i, j, k]) / (b * n))
    spread = to.stage(c, lambda j: to.sum((b, n), lambda i, k: (x[i, j, k] - mean[j]) ** 2))
    return lambda i, j, k: (x[i, j, k] - mean[j]) * to.rsqrt(spread[j] / (b * n) + 1e-5)


@lib.formula("[..., h, w] -> [..., 2 * h, 3 * w]")
def upsample(u):
    return lambda i, j: u[i // 2, j // 3]


@lib.formula("[..., 6], [6, 6] -> [..., 6]")
def short_rows(x, matrix):
    return lambda i: to.sum(6, lambda k: matrix[i, k] * x[k])


@lib.formula("[..., c, n], [n], [c, n] -> [..., c, n]")
def gated(x, gain, mask):
    def element(c, k):
        norm = to.rsqrt(to.sum(x.shape[1], lambda j: (x[c, j] * to.exp(gain[j])) ** 2))
        return x[c, k] * norm * to.tanh(gain[k]) * to.sigmoid(mask[c, k] * to.exp(gain[k]))

    return element


def gated_torch(x, gain, mask):
    norm = (x * gain.exp()).square().sum(-1, keepdim=True).rsqrt()
    return x * norm * gain.tanh() * (mask * gain.exp()).sigmoid()


@lib.formula("[..., n] -> [..., n // 3]")
def thirds(x):
    third = x.shape[0] // 3
    return lambda k: x[k] * to.sigmoid(x[third + k]) + x[2 * third + k] ** 2


def thirds_torch(x):
    a, b, c = x[..., : x.shape[-1] // 3 * 3].chunk(3, -1)
    return a * b.sigmoid() + c**2


@lib.formula("[m, n], [n, m] -> [m, n]")
def crossed(a, b):
    return lambda i, j: a[i, j] * b[j, i]


@lib.formula("[n, n] -> [n, n]")
def on_diagonal(x):
    """Each row writes one element of its scratch, and reads all of it."""
    totals = to.scatter_add(x.shape, x.shape, lambda i, k: ((i, i), x[i, k]))
    return lambda i, j: totals[i, j] + x[i, j]


@lib.formula("[n, n] -> [n]", boundary="zeros")
def slanted(x):
    return lambda i: x[i // 2, i] * x[i // 3, i]


def slanted_torch(x):
    i = torch.arange(len(x))
    return x[i // 2, i] * x[i // 3, i]


def ids(count, bound):
    return torch.randint(bound, (count,), generator=torch.Generator().manual_seed(count))


CASES = [
    (matmul, torch.matmul, [(70, 300), (300, 93)]),
    (matmul, torch.matmul, [(1, 700), (700, 515)]),
    (nearest, lambda x, y: ((x[:, None] - y) ** 2).sum(-1).amin(1), [(130, 7), (301, 7)]),
    (
        potential,
        lambda x, y: (((x[:, None] - y) ** 2).sum(-1) + 1).rsqrt().sum(1),
        [(403, 2), (517, 2)],
    ),
    (softmax, lambda x: x.softmax(-1), [(301, 203)]),
    (softmax, lambda x: x.softmax(-1), [(1, 70001)]),
    (margins, lambda a: (a.sum(0), a.amax(1), (a**2).sum()), [(701, 130)]),
    (margins, lambda a: (a.sum(0), a.amax(1), (a**2).sum()), [(1, 200003)]),
    (convolve, convolve_torch, [(3, 61, 83), (5, 5)]),
    (max_pool, lambda u: F.max_pool2d(u, 2), [(3, 201, 303)]),
    (upsample, lambda u: u.repeat_interleave(2, -2).repeat_interleave(3, -1), [(3, 61, 203)]),
    (mean_shift, mean_shift_torch, [(2, 67, 5), (301, 5), (301,)]),
    (both_ways, both_ways_torch, [(130, 3), (301, 3)]),
    (channel_softmax, channel_softmax_torch, [(2, 7, 3, 1301), (7,)]),
    (channel_softmax, channel_softmax_torch, [(1, 300, 1, 401), (300,)]),
    (batch_norm, lambda x: F.batch_norm(x, None, None, training=True), [(5, 7, 1031)]),
    (short_rows, lambda x, matrix: x @ matrix.T, [(9001, 6), (6, 6)]),
    (gated, gated_torch, [(3, 37, 1031), (1031,), (37, 1031)]),
    (thirds, thirds_torch, [(67, 1001)]),
    (thirds, thirds_torch, [(1, 200003)]),
    (crossed, lambda a, b: a * b.T, [(203, 301), (301, 203)]),
    (on_diagonal, lambda x: x.sum(1).diag() + x, [(203, 203)]),
    (slanted, slanted_torch, [(203, 203)]),
    (running_mean, lambda x: x.cumsum(0) / torch.arange(1, len(x) + 1), [(1031,)]),
    (embed, lambda table, ids: table[ids], [(50, 37), ids(9001, 50)]),
    (embed, lambda table, ids: table[ids], [(5003, 37), ids(9001, 5003)]),
    (histogram, lambda w, i, p: p.index_add(0, i, w), [(90001,), ids(90001, 7), (7,)]),
    (histogram, lambda w, i, p: p.index_add(0, i, w), [(90001,), ids(90001, 40000), (40000,)]),
]


@pytest.fixture(params=[1, 2, 5])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def values_and_gradients(function, arguments, dtype):
    arguments = [a.to(dtype).requires_grad_() if a.is_floating_point() else a for a in arguments]
    outputs = function(*arguments)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(o.shape, generator=generator).to(dtype) for o in outputs]
    gradients = torch.autograd.grad(outputs, [a for a in arguments if a.requires_grad], seeds)
    return [tensor.detach().double() for tensor in (*outputs, *gradients)]


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("case", range(len(CASES)))
def test_float32_matches_pytorch_in_float64(case):
    op, plain, inputs = CASES[case]
    arguments = [torch.randn(i) if isinstance(i, tuple) else i for i in inputs]
    expected = values_and_gradients(plain, arguments, torch.float64)
    got = values_and_gradients(op, arguments, torch.float32)
    for ours, theirs in zip(got, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-5 * theirs.abs().max().item())
    again = values_and_gradients(op, arguments, torch.float32)
    assert all(map(torch.equal, got, again))


@pytest.mark.parametrize("op", [potential, both_ways, nearest])
def test_pairs_are_never_all_in_memory(op):
    points = [torch.randn(1500, 2), torch.randn(1700, 2)]
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        values_and_gradients(op, points, torch.float32)
    largest = max(event.nbytes() for event in profile.kineto_results.events())
    assert 0 < largest < 1500 * 1700 // 4
