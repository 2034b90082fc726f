"""Reads and writes out of range, under every boundary."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import torch_ops as to

lib = to.Library("boundaries")
RULES = ["zeros", "reflect", "replicate", "circular", 1.5]


def cell(index, size, rule):
    """The element that `index` reads, found by walking; None for the boundary's number."""
    if rule == "replicate" or (size == 1 and rule in ("reflect", "circular")):
        return min(max(index, 0), size - 1)
    while not 0 <= index < size:
        if rule == "circular":
            index += size if index < 0 else -size
        elif rule == "reflect":
            index = -index if index < 0 else 2 * (size - 1) - index
        else:
            return None
    return index


def take(x, axis, indices, rule):
    """`x` read at `indices` along one axis."""
    size = x.shape[axis]
    cells = [cell(index, size, rule) for index in indices]
    border = x.new_full(
        (*x.shape[:axis], 1, *x.shape[axis:][1:]), 0 if isinstance(rule, str) else rule
    )
    cells = torch.tensor([size if c is None else c for c in cells], dtype=torch.int64)
    return torch.cat([x, border], axis).index_select(axis, cells)


@pytest.mark.parametrize("rule", ["reflect", "replicate", "circular"])
def test_the_walk_above_is_pytorchs_padding(rule):
    x = torch.randn(1, 5)
    assert torch.equal(take(x, 1, range(-3, 8), rule), F.pad(x, (3, 3), rule))


@pytest.mark.parametrize(
    "rule, values, gradient",
    [
        ("reflect", [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3, 2], [3, 7, 3]),
        ("circular", [2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2], [4, 5, 4]),
        ("replicate", [1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3, 3], [6, 1, 6]),
        ("zeros", [0, 0, 0, 0, 0, 1, 2, 3, 0, 0, 0, 0, 0], [1, 1, 1]),
    ],
)
def test_reads_further_out_than_the_axis_is_long(rule, values, gradient, device):
    @lib.formula("[n] -> [n + 10]", boundary=rule)
    def padded(x):
        return lambda i: x[i - 5]

    x = torch.tensor([1.0, 2, 3], requires_grad=True)
    y = padded(x)
    y.backward(torch.ones(13))
    assert (y.tolist(), x.grad.tolist()) == (values, gradient)
    if rule == "zeros":
        assert padded(torch.ones(1)).tolist() == [0] * 5 + [1] + [0] * 5
        assert padded(torch.ones(0)).tolist() == [0] * 10
        return
    assert padded(torch.ones(1)).tolist() == [1] * 11
    if device.type == "cpu":
        with pytest.raises(IndexError, match="axis 0 of x is empty"):
            padded(torch.ones(0))


def stencil_seeds():
    return [*range(15), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(15, 60))]


@pytest.mark.parametrize("seed", stencil_seeds())
def test_random_stencils(seed, device):
    draw = random.Random(seed)
    rank, radius = 1 + seed % 3, draw.choice([1, 2, 4])
    rules = [RULES[seed % 5] if seed < 10 else draw.choice(RULES) for _ in range(rank)]
    taps = [
        ([draw.randint(-radius, radius) for _ in range(rank)], draw.uniform(-1, 1))
        for _ in range(draw.randint(2, 6))
    ]
    shape = f"[..., {', '.join('dhw'[:rank])}]"

    def update(shifted, weight):
        return sum(c * shifted(offsets) for offsets, c in taps) * weight + shifted(taps[0][0]).sin()

    @lib.formula(f"{shape}, {shape} -> {shape}", boundary=tuple(rules))
    def stencil(u, weight):
        return lambda *p: update(lambda offsets: u[tuple(map(sum, zip(p, offsets)))], weight[p])

    def plain(u, weight):
        def shifted(offsets):
            x = u
            for axis in reversed(range(rank)):
                indices = [i + offsets[axis] for i in range(u.shape[1 + axis])]
                x = take(x, 1 + axis, indices, rules[axis])
            return x

        return update(shifted, weight)

    lengths = [0, 1, 2, radius, radius + 1, 2 * radius + 1, 15, 16, 17, 37, 67]
    dtype = draw.choice([torch.float32, torch.float64])
    for last in lengths:
        sizes = [draw.choice(lengths[:7]) for _ in range(rank - 1)] + [last]
        inputs = [torch.randn(2, *sizes, dtype=dtype, requires_grad=True) for _ in range(2)]
        got, expected = stencil(*inputs), plain(*inputs)
        torch.testing.assert_close(got, expected)
        seed = torch.randn_like(got)
        torch.testing.assert_close(
            torch.autograd.grad(got, inputs, seed),
            torch.autograd.grad(expected, inputs, seed),
            **({"rtol": 1e-4, "atol": 1e-4} if dtype == torch.float32 else {}),
        )


@pytest.mark.parametrize("rule", RULES)
def test_reads_that_do_not_invert_simply(rule, device):
    @lib.formula("[n], [n, n] -> [7, n, n]", boundary=rule)
    def awkward(a, matrix, s: int):
        (n,) = a.shape

        def element(kind, i, j):
            reads = [a[i // 2], a[n - 1 - i], a[i + j], a[i * i % n], a[0], a[s * i]]
            value = matrix[i, i]
            for k, read in enumerate(reads):
                value = to.where(kind == k, read, value)
            return to.sin(value + j)

        return element

    for n, s in [(1, -1), (2, 2), (5, -1), (5, 0), (5, 2)]:
        a, matrix = (torch.randn(k, dtype=torch.float64, requires_grad=True) for k in [n, (n, n)])
        pairs = [(i, j) for i in range(n) for j in range(n)]
        places = [(i // 2, n - 1 - i, i + j, i * i % n, 0, s * i) for i, j in pairs]
        reads = [take(a, 0, indices, rule).view(n, n) for indices in zip(*places)]
        expected = torch.stack([*reads, matrix.diag()[:, None].expand(n, n)]) + torch.arange(n)
        torch.testing.assert_close(awkward(a, matrix, s), expected.sin())
        assert torch.autograd.gradcheck(awkward, (a, matrix, s), fast_mode=True)
        assert torch.autograd.gradgradcheck(awkward, (a, matrix, s), fast_mode=True)
        grads = torch.autograd.grad(awkward(a, matrix, s), (a, matrix), torch.ones_like(expected))
        assert torch.equal(grads[1], grads[1].diag().diag())


@pytest.mark.parametrize("rule", RULES)
def test_a_scatter_folds_its_writes(rule, device):
    @lib.formula("[n] -> [3]")
    def folded(x):
        return to.scatter_add(3, x.shape, lambda k: (k - 5, x[k]), boundary=rule)

    x = torch.randn(67, requires_grad=True)
    cells = [cell(k - 5, 3, rule) for k in range(67)]
    matrix = torch.tensor([[float(c == row) for c in cells] for row in range(3)])
    y, seed = folded(x), torch.randn(3)
    torch.testing.assert_close(y, matrix @ x)
    torch.testing.assert_close(torch.autograd.grad(y, x, seed)[0], seed @ matrix)


def test_zeros_past_a_row_is_not_the_next_row(device):
    @lib.formula("[h, w] -> [], [h]", boundary="zeros")
    def past(x):
        return x[0, x.shape[1]], lambda i: x[i, -1]

    assert not any(y.any() for y in past(torch.ones(3, 4)))


def test_each_parameter_stage_and_table_has_its_own_boundary(device):
    @lib.formula("[n], [n] -> [n], [n], [n], [n]", boundary={"a": -math.inf, "b": "circular"})
    def own(a, b):
        twice = to.stage(a.shape, lambda k: 2 * a[k], boundary="replicate")
        table = to.table([7, 8], boundary="reflect")
        return tuple(lambda i, x=x: x[i + 1] for x in (a, b, twice, table))

    x = torch.tensor([1.0, 2, 3])
    assert [y.tolist() for y in own(x, x)] == [[2, 3, -math.inf], [2, 3, 1], [4, 6, 6], [8, 7, 8]]


@lib.formula("[n], int64[m] -> [m]")
def gather(x, index):
    return lambda i: x[index[i]]


@lib.formula("[m], int64[m] -> [n]")
def histogram(x, index, n: int):
    def bins(k):
        return index[k], x[k]

    return to.scatter_add(n, x.shape, bins)


@pytest.mark.parametrize("bad", [-1, 5, 2**40])
@pytest.mark.parametrize("length, place", [(1, 0), (67, 20), (67, 66)])
def test_an_index_out_of_range_raises_with_no_boundary(bad, length, place):
    index = torch.zeros(length, dtype=torch.int64)
    index[place] = bad
    message = f"index {bad} is out of range for axis 0 of {{}}, whose size is 5"
    with pytest.raises(IndexError, match="boundaries::gather.*" + message.format("x")):
        gather(torch.ones(5), index)
    with pytest.raises(IndexError, match="boundaries::histogram.*" + message.format("bins")):
        histogram(torch.ones(length), index, 5)
    assert histogram(torch.ones(length), index * 0, 5).tolist() == [length, 0, 0, 0, 0]


def test_a_shifted_read_raises_with_no_boundary():
    @lib.formula("[..., h, w] -> [..., h, w]")
    def below(u):
        return lambda i, j: u[i + 1, j]

    with pytest.raises(IndexError, match="index 4 is out of range for axis 0 of u.*boundary="):
        below(torch.ones(2, 4, 67))
    assert below(torch.ones(2, 4, 0)).shape == (2, 4, 0)
    assert below(torch.ones(0, 4, 3)).shape == (0, 4, 3)


def test_an_index_may_have_a_narrower_dtype(device):
    x = torch.randn(5)
    for dtype in (torch.int32, torch.uint8):
        assert torch.equal(gather(x, torch.tensor([4, 0], dtype=dtype)), x[[4, 0]])
