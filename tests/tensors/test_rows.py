"""What PyTorch has no samples for, boundaries and scatters, and the remedies that errors name."""

import inspect
import math
import re

import numpy as np
import pytest
import sympy
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_ops as to
from tests.common import assert_close_with_gradients
from tests.tensors import opinfo
from tests.tensors.traced import Case, derivatives
from torch_ops._tensor.rows import ROWS

lib = to.Library("rows")


def unsampled(x, k):
    z = torch.complex(x, x * x)
    h, w = x.shape
    images = x[None, None]
    return [
        x.detach()
        + x.to(torch.float32).type_as(x).type(x.dtype).data
        * x.numel()
        * x.size(1)
        * x.ndim
        * x.dim(),
        torch.zeros(h, w, dtype=x.dtype, device=x.device) + torch.ones(w) + torch.full((h, 1), 2.0),
        torch.eye(h, w) + torch.arange(w) + torch.arange(w, 0, -1) + torch.linspace(0, 2, w),
        torch.tensor([x[0, 0], x[1, 1]]) + torch.as_tensor(x)[0, :2] + x.new_tensor([1, 2]),
        torch.scalar_tensor(h) * x.clone().copy_(x[0]).zero_().fill_(x.element_size()),
        x.new_empty(h, w).fill_(1) + torch.empty(h, w).zero_() + torch.empty_like(x).zero_(),
        x * x.is_floating_point() * z.is_complex() * x.requires_grad * x.is_contiguous(),
        x * (x.layout == torch.strided) * (not x.is_cuda) * (torch.result_type(k, x) == x.dtype),
        x.clone().fill_diagonal_(2)
        * (x.shape == z.shape)
        * (torch._assert_async(k[0] < 0) is None),
        x * torch.equal(k, k) * torch.equal(x, x + 1),
        torch.special.xlog1py(x, x * x) + z.resolve_conj().abs() + F.rrelu(x),
        F.dropout(x, training=False) + torch.dropout(x, 0.0, True),
        *F.max_pool1d_with_indices(x, 2),
        *F.max_pool2d_with_indices(images, 2),
        *F.max_pool3d_with_indices(images, 1),
        *F.adaptive_max_pool1d_with_indices(x, 3),
        *F.adaptive_max_pool2d_with_indices(images, 2),
        *F.adaptive_max_pool3d_with_indices(images, (1, 2, 2)),
        F.affine_grid(x[None, :2, :3], (1, 1, h, w), align_corners=False),
        F.fold(x.t()[None, :4], (2, 4), 2),
        F.affine_grid(x[None, :3, :4], (1, 1, 1, h, w), align_corners=True),
        (k * 100).byte().long() + (k * 100).char() + (k << 14).short() + (k << 30).int(),
    ]


@pytest.mark.parametrize("is_named", [False, True])
def test_rows_with_no_samples(is_named):
    inputs = [torch.randn(3, 5, dtype=torch.float64, requires_grad=True), torch.arange(-2, 3)]
    wide = lambda y: y.double() if y.dtype.is_floating_point else y.long()
    function = lambda *xs: [*map(wide, unsampled(*xs))]
    formula = Case(function, inputs, function(*inputs), is_named).interpreted()
    assert_close(derivatives(formula, inputs, 1), derivatives(function, inputs, 1))


def test_every_row_is_tested():
    sampled = {opinfo.spelling_of(op.name) for op in opinfo.OPS.values()}
    words = {*re.findall(r"\w+", inspect.getsource(unsampled))}
    drawing = re.compile(r"rand|dropout|uniform|normal$|bernoulli|__setitem__")  # in other files
    tested = {
        row.function
        for row in ROWS
        if re.sub(r"^(torch)?\.", "", row.spelling) in sampled
        or {name := row.spelling.rpartition(".")[2], f"{name}_"} & words
        or drawing.search(row.spelling)
    }
    assert not [row.spelling for row in ROWS if row.function not in tested]


@pytest.mark.parametrize(
    "name, points",
    [
        ("erfc", torch.linspace(-6, 9, 300)),
        ("erfcx", torch.linspace(-5, 60, 300)),
        ("erfinv", torch.linspace(-0.99999, 0.99999, 300)),
        ("gammaln", torch.cat([torch.linspace(-7.3, 0.9, 97), torch.logspace(0.5, 6, 99)])),
        ("digamma", torch.cat([torch.linspace(0.01, 1.2, 97), torch.logspace(0.3, 6, 99)])),
    ],
)
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)]
)
def test_special_functions_against_float64(name, points, dtype):
    function = getattr(torch.special, name)
    op = lib.formula(name=name)(lambda x: function(x))
    tolerance = 200 * torch.finfo(dtype).eps
    floor = tolerance if name == "gammaln" else 1e-37
    assert_close(
        op(points.to(dtype)).double(), function(points.double()), rtol=tolerance, atol=floor
    )
    edges = torch.tensor([0, 1, -1, -2, math.inf, -math.inf, math.nan], dtype=dtype)
    assert_close(op(edges), function(edges), equal_nan=True)


def test_slopes_at_kinks():
    functions = [F.relu, F.relu6, F.hardtanh, F.leaky_relu, F.elu, F.hardswish, F.hardsigmoid]
    functions += [F.logsigmoid, F.softshrink, F.hardshrink, F.softsign, torch.asinh, torch.sinc]
    functions += [lambda x: x[:, None].norm(dim=1), lambda x: torch.logaddexp(x, x.detach())]
    x = torch.tensor([-3, -1, -0.5, 0, 0.5, 1, 3, 6], dtype=torch.float64, requires_grad=True)
    for function in functions:
        listed = lambda x, function=function: [function(x)]
        formula = Case(listed, [x], listed(x)).interpreted()
        assert_close(derivatives(formula, [x], 1), derivatives(listed, [x], 1), msg=str(function))


def test_shifts():
    op = lib.formula("int64[...], int64[...] -> int64[...], int64[...], int64[...]", name="shifts")(
        lambda k, by: (k >> by, k << by, (k >> 4) & 15)
    )
    k, by = torch.tensor([[0xAB], [-17], [2**63 - 1], [-(2**63)]]), torch.arange(-1, 66)
    assert_close(op(k, by), (k >> by, k << by, ((k >> 4) & 15).expand(4, 67)))


def test_a_long_cumsum_stays_accurate():
    op = lib.formula("[..., n] -> [..., n]", name="running")(lambda x: x.cumsum(0))
    x = torch.full((100_001,), 0.1)
    assert_close(op(x).double(), x.double().cumsum(0), rtol=2e-5, atol=0)
    x = torch.randn(3, 200, requires_grad=True)
    assert_close_with_gradients(op(x), x.cumsum(-1), [x], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("channels", [8, 6])
def test_a_group_norm_through_view(channels):
    """With 6 channels a group is a channel and a half."""

    def plain(x, groups: int = 4):
        flat = x.view(groups, -1)
        return ((flat - flat.mean(1, keepdim=True)) / flat.std(1, keepdim=True)).view(x.shape)

    op = lib.formula("[c, h, w] -> [c, h, w]", name="grouped")(plain)
    x = torch.randn(channels, 2, 19, requires_grad=True)
    assert_close_with_gradients(op(x), plain(x), [x])
    with pytest.raises(RuntimeError, match="cannot be viewed"):
        op(x, 5)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_mirrors_and_sides(size):
    rules = {"a": "symmetric", "b": "antisymmetric", "c": to.sides(2.0, "reflect")}

    @lib.formula("[n], [n], [n] -> [n + 24], [n + 24], [n + 24]", boundary=rules)
    def padded(a, b, c):
        return tuple(lambda i, x=x: x[i - 12] for x in (a, b, c))

    x = torch.randn(size, requires_grad=True)
    places = np.pad(np.arange(size), 12, "symmetric")
    signs = torch.tensor([(-1.0) ** (i // size) for i in range(-12, size + 12)])
    sided = torch.cat([torch.full([12], 2.0), x[np.pad(np.arange(size), (0, 12), "reflect")]])
    assert_close_with_gradients(padded(x, x, x), (x[places], x[places] * signs, sided), [x])


def test_a_solved_size():
    op = lib.formula("[2 * n + 1] -> [n]", name="solved")(lambda x: x[1::2] - x[-1])
    assert op(torch.arange(5.0)).tolist() == [-3, -1]
    with pytest.raises(RuntimeError, match=r"2 \* n \+ 1"):
        op(torch.ones(4))


def test_prod_at_zeros_logsumexp_of_nothing_and_ties_of_a_scatter():
    @lib.formula("[m, n] -> [m], [m], [2]")
    def edges(x):
        n = x.shape[1]
        masked = lambda i: to.logsumexp(n, lambda k: to.where(x[i, k] > 0, x[i, k], -math.inf))
        best = to.scatter_max(x[0, 0].expand(2), x.shape, lambda i, k: (i, x[i, k]))
        return lambda i: to.prod(n, lambda k: x[i, k]), masked, best

    x = torch.tensor([[2.0, 0, 2], [0, 0, -1]], requires_grad=True)
    results = edges(x)
    assert_close(
        [y.tolist() for y in results], [[0.0, 0.0], [2 + math.log(2), -math.inf], [2.0, 2.0]]
    )
    found = [torch.autograd.grad(y.sum(), x, retain_graph=True)[0] for y in results]
    expected = [[0, 4, 0, 0, 0, 0], [0.5, 0, 0.5, 0, 0, 0], [5 / 3, 0, 1 / 3, 0, 0, 0]]
    assert_close(torch.stack(found).flatten(1), torch.tensor(expected))


@pytest.mark.parametrize("count", [0, 3, 200_000])
def test_scattered_extremes_of_many_terms(count):
    @lib.formula("[..., m], int64[m] -> [..., k], [..., k]")
    def extremes(x, ids, k: int):
        place = lambda i: (ids[i], x[i])
        return to.scatter_max(k, x.shape, place), to.scatter_min(k, x.shape, place)

    x, ids = torch.randn(2, count, requires_grad=True), torch.randint(40, [count])
    expected = tuple(
        torch.full((2, 50), start).scatter_reduce(1, ids.expand(2, -1), x, reduce)
        for start, reduce in ((-math.inf, "amax"), (math.inf, "amin"))
    )
    assert_close_with_gradients(extremes(x, ids, 50), expected, [x])


def test_a_negative_literal_warns_where_it_reads_a_boundary():
    with pytest.warns(UserWarning, match="n - 1"):
        lib.formula("[n] -> []", boundary="replicate", name="last")(lambda x: x[-1])
    with pytest.raises(TypeError, match="n - 1"):
        lib.formula("[m, n] -> [n]", boundary="replicate", name="last")(lambda x: x[-1])


def run(shapes, function, *inputs, **options):
    return lib.formula(shapes, name="remedy", **options)(function)(*inputs)


X, K = torch.tensor([-1.0, 2]), torch.tensor([1, 0])


def write(x):
    x += 1


# What fails, words of its message, the code that follows them, and its result.
REMEDIES = [
    (
        lambda: run(None, lambda z: z * z, X * 1j),
        "dtypes=",
        lambda: run(None, lambda z: z * z, X * 1j, dtypes=[torch.complex64]),
        -X * X + 0j,
    ),
    (
        lambda: run("[n], int64[] -> []", lambda x, k: [x[0], x[1]][k], X, K[0]),
        r"to.table\(items\)\[k\]",
        lambda: run("[n], int64[] -> []", lambda x, k: to.table([x[0], x[1]])[k], X, K[0]),
        X[1],
    ),
    (
        lambda: run("[n], [m] -> [m]", lambda x, k: lambda i: x[k[i]], X, K),
        r"int64\[m\]",
        lambda: run("[n], int64[m] -> [m]", lambda x, k: lambda i: x[k[i]], X, K),
        X[K],
    ),
    (
        lambda: run(None, lambda x: F.silu(x).sum(-1), X),
        "shape string",
        lambda: run("[..., n] -> [...]", lambda x: F.silu(x).sum(-1), X),
        F.silu(X).sum(),
    ),
    (
        lambda: run("[n] -> [n]", lambda x: x * X, X),
        r"to.table\(t.tolist\(\)\)",
        lambda: run("[n] -> [n]", lambda x: x * to.table(X.tolist()), X),
        X * X,
    ),
    (
        lambda: run("[n] -> [n]", write, X),
        r'mutates=\["x"\]',
        lambda: run("[n] ->", write, y := X.clone(), mutates=["x"]) or y,
        X + 1,
    ),
    (
        lambda: run("[n] -> []", lambda x: x[x > 0].sum(), X),
        r"torch.where\(mask, x, 0\)",
        lambda: run("[n] -> []", lambda x: torch.where(x > 0, x, 0).sum(), X),
        X[1],
    ),
]


@pytest.mark.parametrize("wrong, words, right, expected", REMEDIES)
def test_a_remedy_works(wrong, words, right, expected):
    with pytest.raises((TypeError, RuntimeError), match=words):
        wrong()
    assert_close(right(), expected)


def test_sympy_numbers_and_numpy_tables():
    table = np.array([[1.0, 2], [3, 4]])
    function = lambda x: sympy.Rational(1, 2) * x + (sympy.pi - x[0]) + to.table(table)[1]
    assert_close(run("[2] -> [2]", function, X), X / 2 + math.pi + 1 + torch.tensor([3, 4]))


@pytest.mark.parametrize("axis", [0, 1])
def test_both_sides_of_a_seam_at_any_place(axis):
    def joined(a, b):
        return torch.cat([a.sin(), 2 * b], axis).square()

    shapes = ["[m, w], [n, w] -> [m + n, w]", "[w, m], [w, n] -> [w, m + n]"][axis]
    op = lib.formula(shapes)(joined)
    for sizes in [(0, 40), (1, 1), (16, 32), (37, 50), (45, 0)]:
        a, b = (
            torch.randn(size, 35).transpose(0, axis).contiguous().requires_grad_() for size in sizes
        )
        assert_close_with_gradients(op(a, b), joined(a, b), [a, b])
