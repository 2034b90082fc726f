"""What feeds a decision has the same bits wherever it is computed, and a fused multiply-add never
steps past the edge of a domain."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_ops as to
from tests.formulas.interpreted import interpreted, program_of

lib = to.Library("rounding")


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("channels", ["c", "3"])
def test_the_gradient_of_a_maximum_of_guarded_products(channels, device):
    @lib.formula(f"[{channels}, n], [{channels}, n] -> [n]")
    def best_match(a, b):
        c, n = a.shape
        product = lambda i, d: lambda k: to.where(i + d < n, a[k, i] * b[k, i + d], 0.0)
        return lambda i: to.amax(9, lambda d: to.sum(c, product(i, d)))

    a, b = (torch.randn(3, 67, dtype=torch.float64, requires_grad=True) for _ in range(2))
    padded = F.pad(b, (0, 8))
    expected = torch.stack([(a * padded[:, d : d + 67]).sum(0) for d in range(9)]).amax(0)
    assert_close(*(torch.autograd.grad(y.sum(), (a, b)) for y in (best_match(a, b), expected)))


@pytest.mark.parametrize("length", [40, 700])
def test_a_sum_equals_itself_inside_a_maximum(length, device):
    @lib.formula("[n, d] -> bool[n]", boundary="circular")
    def is_peak(x):
        energy = lambda j: to.sum(x.shape[1], lambda k: x[j, k] * x[j, k])
        return lambda i: energy(i) >= to.amax(to.range(i - 2, i + 3), energy)

    x = torch.randn(200, length)
    energy = x.double().square().sum(1)
    expected = energy >= torch.stack([energy.roll(s) for s in range(-2, 3)]).amax(0)
    assert torch.equal(is_peak(x), expected)


def of_a_row(x, j):
    return to.sum(x.shape[1], lambda k: x[j, k] * x[j, k])


def of_a_column(x, j):
    return to.sum(x.shape[0], lambda k: x[k, j] * x[k, j])


def of_a_window(x, j):
    return to.sum((x.shape[0], 3, 5), lambda k, a, b: x[k, j + a] * x[k + b, j])


def of_a_prefix(x, j):
    return to.sum(j + 1, lambda k: x[j, k] * x[k, j])


@pytest.mark.parametrize("energy", [of_a_row, of_a_column, of_a_window, of_a_prefix])
def test_a_sum_equals_itself_at_any_kind_of_index(energy, device):
    @lib.formula("[n, n], int64[n] -> bool[n], bool[n], bool[]", boundary="circular")
    def agree(x, same):
        (n,) = same.shape
        at = lambda j: energy(x, j)
        return (
            lambda i: at(i) == at(same[i]),
            lambda i: (i == 0) | (to.amax(2, lambda d: at(i - d)) == to.maximum(at(i), at(i - 1))),
            at(to.argmax(n, at)) == to.amax(n, at),
        )

    assert all(y.all() for y in agree(torch.randn(301, 301), torch.arange(301)))


def along_rows(x):
    return lambda j: to.sum(x.shape[1], lambda k: x[j, k] ** 3)


def down_columns(x):
    return lambda j: to.sum(x.shape[0], lambda k: x[k, j] ** 3)


def over_all(x):
    return lambda j: to.sum(x.shape, lambda a, b: x[a, b] ** 3)


@pytest.mark.parametrize(
    ("formula", "shape"),
    [(along_rows, (3, 70_001)), (down_columns, (9001, 19)), (over_all, (7, 30_001))],
)
def test_a_long_sum_decides_alike_in_the_gradient_and_on_any_threads(
    formula, shape, set_threads, device
):
    @lib.formula("[..., m, n], [..., r] -> [..., r]")
    def last_bits(x, scale):
        total = formula(x)
        return lambda j: (to.floor(total(j) * 2**20) % 1024) * scale[j]

    x = torch.randn(2, *shape)
    scale = torch.ones(2, min(shape), requires_grad=True)
    set_threads(1)
    y = last_bits(x, scale)
    set_threads(5)
    assert_same(torch.autograd.grad(y, scale, torch.ones_like(y))[0], y.detach())
    assert_same(last_bits(x[1], scale[1]), y[1])


def test_a_value_minus_its_maximum_is_zero_at_the_top(device):
    @lib.formula("[m, d], [n, d], [n] -> [m, n], [m, n]")
    def below_the_top(x, y, bias):
        n, d = y.shape
        fused = lambda i: lambda j: x[i, 0] * y[j, 0] + bias[j]
        summed = lambda i: lambda j: to.sum(d, lambda k: x[i, k] * y[j, k])
        return tuple(lambda i, j, f=f: f(i)(j) - to.amax(n, f(i)) for f in (fused, summed))

    for gaps in below_the_top(torch.randn(50, 37), torch.randn(67, 37), torch.randn(67)):
        assert gaps.amax(1).tolist() == [0] * 50


def test_a_power_equals_itself_where_its_exponent_becomes_a_constant(device):
    @lib.formula("[n], int64[n] -> bool[n]")
    def agree(x, three):
        power = lambda i, k: x[i] ** k.float()
        return lambda i: to.amax(4, lambda k: power(i, k)) == power(i, three[i])

    assert agree(1.5 + torch.rand(301), torch.full((301,), 3)).all()


def edges(x, scale):
    total = x * scale + 0.25
    return to.sqrt(total), to.log(total), 1 / total, total**0.5


def edges_in_pytorch(x, scale):
    total = x * scale + 0.25
    return total.sqrt(), total.log(), 1 / total, total**0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_fused_multiply_add_makes_no_nan(dtype, device):
    scale = 0.5 + torch.rand(301, dtype=dtype)
    x = -0.25 / scale
    assert_close(lib.formula(edges)(x, scale), edges_in_pytorch(x, scale), equal_nan=True)


def test_the_interpreter_makes_none_either():
    op = interpreted(program_of(lib.formula(edges), edges), {})
    for scale in 0.5 + torch.rand(20, dtype=torch.float64):
        assert_close(
            op(-0.25 / scale, scale), edges_in_pytorch(-0.25 / scale, scale), equal_nan=True
        )


def test_products_that_cancel_in_a_sum_a_stage_or_a_scatter(device):
    @lib.formula("[n, 2], [n, 2] -> [n], [n], [n]")
    def roots(a, b):
        (n, _) = a.shape
        product = lambda i, k: a[i, k] * b[i, k]
        staged = to.stage(n, lambda i: product(i, 0) + product(i, 1))
        scattered = to.scatter_add(n, a.shape, lambda i, k: (i, product(i, k)))
        return (
            lambda i: to.sqrt(to.sum(2, lambda k: product(i, k))),
            lambda i: to.sqrt(staged[i]),
            lambda i: to.sqrt(scattered[i]),
        )

    a = torch.randn(301, 2)
    for root in roots(a, a.flip(1) * torch.tensor([1, -1])):
        assert root.tolist() == [0] * 301


def test_squares_that_are_subtracted_round_as_in_pytorch(device):
    @lib.formula
    def height(x, y):
        return to.sqrt(1 - (x * x + y * y))

    angle = torch.rand(301)
    x, y = angle.cos(), angle.sin()
    assert_close(height(x, y), torch.sqrt(1 - (x * x + y * y)), equal_nan=True)


def test_a_comparison_decides_as_in_pytorch(device):
    @lib.formula("[...], [...], [...] -> bool[...], [...]")
    def decide(a, b, c):
        return a * b + c > 0, to.floor(a * b + c)

    a, b = torch.randn(2, 301)
    is_positive, whole = decide(a, b, -(a * b))
    assert not is_positive.any() and not whole.any()


def test_what_feeds_no_decision_stays_fused():
    @lib.formula("[n], [n], [n] -> [n]")
    def mixed(x, w, gate):
        norm = to.rsqrt(to.sum(x.shape, lambda k: x[k] * x[k]) + 1e-6)
        return lambda i: to.where(gate[i] > 0, x[i] * norm + w[i], 0)

    # Each of the two loops is written twice: for its interior and for its edges.
    assert mixed.source().count("fma(") == 4
