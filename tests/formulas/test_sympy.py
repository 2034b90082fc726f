"""SymPy expressions in formulas, against SymPy's own numbers and derivatives."""

import pytest
import sympy as sp
import torch
from sympy.codegen.cfunctions import expm1, log1p

import torch_ops as to

lib = to.Library("from_sympy")
x, y = sp.symbols("x y", real=True)

SMOOTH = [
    sp.Rational(2, 3) * x - y / (x**2 + 1) + sp.pi - 2.5 * x * y,
    x**-3 + sp.sqrt(y) + 1 / sp.sqrt(y) + y ** sp.Rational(2, 3) + y**x + 2**x,
    sp.exp(-x) + expm1(x) + sp.log(y) + log1p(y) + sp.log(y, 3) + sp.erf(x),
    sp.sin(x) + 2 * sp.cos(x) + 3 * sp.tan(x) + 4 * sp.cot(x) + 5 * sp.sec(x) + 6 * sp.csc(x),
    sp.sinh(x) + 2 * sp.cosh(x) + 3 * sp.tanh(x) + 4 * sp.coth(x) + 5 * sp.sech(x),
    sp.asin(x / 4) + 2 * sp.acos(x / 4) + 3 * sp.atan(x) + 4 * sp.atan2(x, y),
    sp.Abs(x) + 2 * sp.Min(x, y, 0.75) + 3 * sp.Max(x, y),
    sp.Piecewise((sp.sqrt(x), (x > 0) & (y <= 1)), (x * y, (x < -1) | ~(y >= 1)), (y, True)),
]
STEPPED = [
    sp.floor(x) + 10 * sp.ceiling(y) + 100 * sp.sign(x) + sp.Mod(x, y),
    sp.Heaviside(x) + 10 * sp.Heaviside(y - 2) + 100 * sp.KroneckerDelta(y, 2),
    sp.Piecewise(
        (1, sp.Xor(x > 0, sp.Eq(y, 2))), (2, sp.ITE(x > 0, sp.Ne(y, 2), y < 1)), (3, True)
    ),
]
POINTS = [(-1.25, 0.5), (-0.375, 2.0), (0.625, 0.25), (1.5, 2.0), (-0.5, 0.75), (-0.5, 1.5)]


def numbers(expression):
    return [float(expression.subs({x: a, y: b})) for a, b in POINTS]


def test_values_and_slopes_are_sympys(device):
    @lib.formula
    def converted(a, b):
        return to.from_sympy(SMOOTH + STEPPED, {x: a, y: b})

    inputs = [torch.tensor(c, dtype=torch.float64, requires_grad=True) for c in zip(*POINTS)]
    outputs = converted(*inputs)
    for k, expression in enumerate(SMOOTH + STEPPED):
        assert outputs[k].tolist() == pytest.approx(numbers(expression), rel=1e-12), expression
    for k, expression in enumerate(SMOOTH):
        seeds = [torch.full_like(output, j == k) for j, output in enumerate(outputs[: len(SMOOTH)])]
        grads = torch.autograd.grad(outputs[: len(SMOOTH)], inputs, seeds, retain_graph=True)
        for grad, symbol in zip(grads, (x, y)):
            assert grad.tolist() == pytest.approx(numbers(expression.diff(symbol))), expression


def test_indexed_sums(device):
    a, v = sp.IndexedBase("a"), sp.IndexedBase("v")
    i, j, n = sp.symbols("i j n", integer=True)

    @lib.formula("[n, n], [n] -> [n], []")
    def triangular(matrix, vector):
        values = {a: matrix, v: vector, n: vector.shape[0]}
        row = sp.Sum(a[i, j] * v[sp.floor(j / 2)], (j, 0, i))
        total = sp.Sum(a[i, j], (j, i, n - 1), (i, 0, n - 1))
        return lambda r: to.from_sympy(row, values | {i: r}), to.from_sympy(total, values)

    matrix, vector = torch.randn(5, 5), torch.randn(5)
    expected = matrix.tril() @ vector[torch.arange(5) // 2], matrix.triu().sum()
    torch.testing.assert_close(triangular(matrix, vector), expected)


def test_quotients_do_not_overflow_and_a_partial_piecewise_is_nan(device):
    @lib.formula
    def edges(a, b):
        return to.from_sympy(sp.Matrix([x / y, sp.Piecewise((x, x < 0))]), {x: a, y: b})

    tiny = torch.tensor(1e-40)
    quotient, undefined = edges(tiny, tiny)
    assert quotient == 1 and undefined.isnan()


@pytest.mark.parametrize(
    "expression, error, words",
    [
        (sp.gamma(x), ValueError, "no counterpart of gamma"),
        (sp.Function("exp")(x), ValueError, "no counterpart of exp"),
        (sp.I * x, ValueError, "no counterpart of ImaginaryUnit"),
        (sp.Derivative(x**2, x), ValueError, "no counterpart of Derivative"),
        (x + y, ValueError, "no value was given for the symbol y"),
        ("x + 1", TypeError, "expected a SymPy expression, got str"),
    ],
)
def test_what_is_unsupported_is_named(expression, error, words):
    def unsupported(a):
        return to.from_sympy(expression, {x: a})

    with pytest.raises(error, match=words):
        lib.formula(unsupported)
