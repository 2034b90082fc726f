"""Sums and extremes: ties, NaN, empty ranges, long sums and narrow floats."""

from math import inf, nan

import pytest
import torch

import torch_ops as to
from tests.common import workload_op

lib = to.Library("reductions")
halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@lib.formula("[..., n] -> [...], [...], int64[...], int64[...]")
def extremes(x):
    return tuple(f(x.shape, lambda k: x[k]) for f in (to.amax, to.amin, to.argmax, to.argmin))


@lib.formula("[n] -> []")
def total(x):
    return to.sum(x.shape, lambda k: x[k])


@pytest.mark.parametrize("repeats", [1, 17])
def test_ties_share_the_gradient(repeats, device):
    x = torch.tensor([3.0, 1, 3, 3] * repeats, requires_grad=True)
    top, _, first_top, first_bottom = extremes(x)
    top.backward()
    shares = torch.tensor([1 / 3, 0, 1 / 3, 1 / 3] * repeats) / repeats
    torch.testing.assert_close(x.grad, shares)
    assert (top, first_top, first_bottom) == (3, 0, 1)
    direction = torch.randn_like(x)
    _, tangent = torch.func.jvp(lambda x: extremes(x)[0], (x.detach(),), (direction,))
    torch.testing.assert_close(tangent, shares @ direction)


@pytest.mark.parametrize("length", [1, 67])
def test_a_nan_at_any_position_is_the_extreme(length, device):
    x = torch.randn(length, length).fill_diagonal_(nan)
    top, bottom, *positions = extremes(x)
    assert top.isnan().all() and bottom.isnan().all()
    assert [p.tolist() for p in positions] == [list(range(length))] * 2


@pytest.mark.parametrize("length", [1, 2, 67])
def test_the_maximum_of_minus_infinities(length, device):
    assert [y.item() for y in extremes(torch.full((length,), -inf))] == [-inf, -inf, 0, 0]


def test_softmax_of_large_numbers(device):
    @lib.formula("[n] -> [n]")
    def softmax(x):
        top = to.amax(x.shape, lambda k: x[k])
        return lambda i: to.exp(x[i] - top) / to.sum(x.shape, lambda k: to.exp(x[k] - top))

    assert softmax(torch.tensor([1000.0, 1000])).tolist() == [0.5, 0.5]
    torch.testing.assert_close(softmax(torch.full((67,), 1000.0)), torch.full((67,), 1 / 67))


def test_the_weights_of_a_recomputed_maximum_sum_to_one(device):
    @lib.formula("[..., n], [..., n], [..., n] -> [...], [..., n]", boundary="replicate")
    def peaks(a, b, c):
        term = lambda k: a[k] * b[k] + c[k]
        return to.amax(a.shape, term), lambda i: to.amax(to.range(i - 2, i + 3), term)

    a, b, c = (torch.randn(1000, 67, requires_grad=True) for _ in range(3))
    for output, weight in zip(peaks(a, b, c), (1.0, 67.0)):
        (weights,) = torch.autograd.grad(output, c, torch.ones_like(output), retain_graph=True)
        torch.testing.assert_close(weights.sum(1), torch.full((1000,), weight))


def test_a_recomputed_floor_decides_as_the_forward_did(device):
    @lib.formula("[h, w], [h, w], [h, w], [h, w] -> [h, w]", boundary="circular")
    def stepped(a, b, c, scale):
        return lambda i, j: to.floor(a[i, j + 1] * b[i, j + 1] + c[i, j + 1]) * scale[i, j]

    a, b = torch.randn(2, 300, 67)
    scale = torch.ones(300, 67, requires_grad=True)
    # The rounding error of the product alone puts each sum above or below zero.
    y = stepped(a, b, -(a * b), scale)
    y.backward(torch.ones_like(y))
    assert torch.equal(scale.grad, y)


def test_empty_sums_are_zero(device):
    @lib.formula("[n] -> [], []")
    def short(x, count: int):
        return to.sum(count, lambda k: x[k]), to.sum(to.range(5, count), lambda k: x[k] + 1)

    assert total(torch.ones(0)) == 0
    x = torch.ones(3, requires_grad=True)
    for count in (0, -4):
        sums = short(x, count)
        assert sums == (0, 0)
        assert torch.autograd.grad(sums, x)[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("reduction", [to.amax, to.amin, to.argmax])
def test_an_empty_extreme_raises_unless_the_output_is_empty_too(reduction):
    @lib.formula("[..., m, n] -> [..., m]")
    def rows(x):
        return lambda i: reduction(x.shape[1], lambda k: x[i, k])

    with pytest.raises(IndexError, match="reductions::rows.*at least one element"):
        rows(torch.ones(2, 0))
    assert rows(torch.ones(0, 0)).shape == (0,)
    assert rows(torch.ones(0, 2, 0)).shape == (0, 2)


@pytest.fixture(params=[1, 2], ids="{} threads".format)
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def test_long_sums_keep_their_precision(threads, device):
    assert total(torch.ones(2**25)) == 2**25
    assert abs(total(torch.full((10**7,), 0.1)).item() - 1e6) <= 10


def test_the_gradient_of_a_broadcast_input_keeps_its_precision(threads, device):
    @lib.formula
    def scale(x, factor):
        return x * factor

    for shape, number, expected in [((2**25,), 1.0, 2**25), ((10**7,), 0.1, 1e6)]:
        x, factor = torch.full(shape, number), torch.ones(1, requires_grad=True)
        scale(x, factor).backward(torch.ones(()).expand(shape))
        assert abs(factor.grad.item() - expected) <= (0 if number == 1 else 10)


@halves
def test_narrow_floats_accumulate_in_float32(dtype, device):
    @lib.formula("[n], int64[n], [2], [] -> [], [2], [n], [n]")
    def crowd(x, index, read, broadcast):
        (n,) = x.shape
        return (
            to.sum(n, lambda k: x[k]),
            to.scatter_add(2, n, lambda k: (index[k], x[k])),
            lambda i: read[index[i]],
            lambda i: broadcast * x[i],
        )

    ones = torch.ones(4096, dtype=dtype)
    read, broadcast = (torch.ones(s, dtype=dtype, requires_grad=True) for s in [(2,), ()])
    summed, scattered, *spread = crowd(ones, ones.long(), read, broadcast)
    torch.autograd.backward(spread, [ones, ones])
    assert summed == broadcast.grad == 4096
    assert scattered.tolist() == read.grad.tolist() == [0, 4096]
    assert summed.dtype == scattered.dtype == read.grad.dtype == dtype


@halves
def test_a_narrow_weight_broadcast_over_a_batch(dtype, device):
    @lib.formula
    def shifted(x, bias):
        return x + bias

    x, bias = torch.ones(4096, 3, dtype=dtype), torch.ones(3, dtype=dtype, requires_grad=True)
    shifted(x, bias).backward(x)
    assert bias.grad.tolist() == [4096] * 3


@pytest.mark.parametrize("length", [1, 67])
def test_intermediates_are_not_rounded_to_float16(length, device):
    @lib.formula
    def there_and_back(x):
        return x * x / 300

    x = torch.full((length,), 300, dtype=torch.float16)
    assert there_and_back(x).tolist() == [300] * length
    assert workload_op("rms_norm")(x, x / 300).tolist() == [1] * length


def test_intermediates_are_not_rounded_to_bfloat16(device):
    @lib.formula
    def squash(x):
        return to.tanh(x)

    x = torch.full((67,), 4, dtype=torch.bfloat16, requires_grad=True)
    squash(x).backward(torch.ones_like(x))
    assert x.grad.tolist() == pytest.approx([0.00134] * 67, rel=0.005)

    image = torch.randn(1, 3, 1024).bfloat16()
    still = torch.zeros_like(image[0])
    assert torch.equal(workload_op("resample")(image, still, still), image)


def test_a_sum_over_pairs_never_stores_its_pairs(run_python):
    grown = run_python("""
        import resource, torch, torch_ops as to
        from benchmarks.workloads import WORKLOADS

        gauss_sum = WORKLOADS["gauss_sum"].define(to.Library("reductions"))

        def peak_after(n):
            inputs = [torch.randn(s, requires_grad=True) for s in [(n, 3), (n, 3), (n,)]]
            gauss_sum(*inputs).backward(torch.ones(n))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        print(-peak_after(100) + peak_after(12_000))
    """)
    assert int(grown) < 50_000  # kilobytes; the pairs would take 576,000


def test_repeated_indices_lose_no_update_and_give_the_same_bits():
    @lib.formula("[n], int64[n], [m] -> [m], [n]")
    def both_ways(x, index, y):
        return to.scatter_add(y.shape, x.shape, lambda k: (index[k], x[k])), lambda i: y[index[i]]

    x, index = torch.randn(300_000), torch.randint(7, (300_000,))
    exact = torch.zeros(7, dtype=torch.float64).index_add(0, index, x.double()).float()
    results = set()
    for offset in range(20):
        moved = torch.cat([torch.zeros(offset), x])[offset:]
        y = torch.zeros(7, requires_grad=True)
        scattered, gathered = both_ways(moved, index, y)
        gathered.backward(moved)
        torch.testing.assert_close([scattered, y.grad], [exact, exact], rtol=0, atol=1e-2)
        results.add((*scattered.tolist(), *y.grad.tolist()))
    assert len(results) == 1
