"""Pointwise values and slopes at kinks, ties, infinities and the ends of the float range."""

import functools
import math
from math import inf, nan, pi

import pytest
import torch
from torch.autograd import forward_ad

import torch_ops as to

lib = to.Library("special_values")

# An expression, its arguments, its value, and its slopes or None. All in float32.
CASES = [
    ("to.abs(x)", [0], 0, [0]),
    ("to.maximum(x, y)", [1, 1], 1, [0.5, 0.5]),
    ("to.minimum(x, y)", [1, 1], 1, [0.5, 0.5]),
    ("to.maximum(x, y)", [nan, 1], nan, None),
    ("to.maximum(x, y)", [1, nan], nan, None),
    ("to.minimum(x, y)", [nan, 1], nan, None),
    ("to.minimum(x, y)", [1, nan], nan, None),
    ("to.clamp(x, 0, 1)", [0], 0, [1]),
    ("to.clamp(x, 0, 1)", [1], 1, [1]),
    ("to.clamp(x, min=0)", [0], 0, [1]),
    ("to.clamp(x, y, z)", [nan, 0, 1], nan, None),
    ("to.clamp(x, y, z)", [0.5, nan, 1], nan, None),
    ("to.clamp(x, y, z)", [0.5, 0, nan], nan, None),
    ("to.clamp(x, y, z)", [0.5, 2, 1], 1, [0, 0, 1]),
    ("to.atan2(x, y)", [0, 0], 0, [0, 0]),
    ("to.atan2(x, y)", [-0.0, -1], -pi, None),
    ("to.sign(x)", [nan], 0, [0]),
    ("to.sign(x)", [-2], -1, [0]),
    ("to.floor(x) + to.ceil(x)", [1.5], 3, [0]),
    ("to.round(x)", [0.5], 0, [0]),
    ("to.round(x)", [1.5], 2, [0]),
    ("to.round(x)", [2.5], 2, [0]),
    ("to.round(x)", [8388609], 8388609, [0]),
    ("x // y", [1, 0.1], 9, [0, 0]),
    ("x // y", [1, 0], inf, None),
    ("x // y", [-7, 2], -4, [0, 0]),
    ("x % y", [1, 0], nan, None),
    ("x % y", [-7, 3], 2, [1, 3]),
    ("x % y", [7, -3], -2, [1, 3]),
    ("to.rsqrt(x)", [-0.0], -inf, None),
    ("to.sqrt(x)", [0], 0, [inf]),
    ("to.log(x)", [0], -inf, [inf]),
    ("0 * x", [inf], nan, None),
    ("x - x", [inf], nan, None),
    ("x / x", [inf], nan, None),
    ("(x + 1e8) - 1e8", [1], 0, [1]),
    ("x / y", [1e30, 1e30], 1, [1e-30, -1e-30]),
    ("x / y", [1e-30, 1e-30], 1, [1e30, -1e30]),
    ("x ** y", [0, 0], 1, [0, 0]),
    ("x ** y", [0, 2], 0, [0, 0]),
    ("x ** y", [0, 0.5], 0, [inf, 0]),
    ("x ** y", [-2, 3], -8, [12, nan]),
    ("x ** y", [nan, 0], 1, None),
    ("x ** 0", [0], 1, [0]),
    ("x ** 0", [nan], 1, None),
    ("x ** 2", [0], 0, [0]),
    ("x ** 0.5", [0], 0, [inf]),
    ("x ** 3", [-2], -8, [12]),
    *[("to.sigmoid(x)", [x], float(x > 0), [0]) for x in (1000, -1000, inf, -inf)],
    *[("to.tanh(x)", [x], math.copysign(1, x), [0]) for x in (1000, -1000, inf, -inf)],
    ("to.log1p(to.exp(x))", [100], inf, None),
    ("x * to.tanh(to.log1p(to.exp(x)))", [100], 100, None),
    ("to.exp(x)", [88.7], 3.3259768e38, None),
    ("to.exp(x)", [89], inf, None),
    ("to.exp(x)", [-100], 3.8e-44, None),
    ("to.exp(x)", [-104], 0, None),
    ("to.sin(x)", [1e10], -0.48750603, [0.87311965]),
    ("to.tanh(x)", [1e-20], 1e-20, [1]),
    ("to.expm1(x)", [1e-20], 1e-20, [1]),
    ("to.log1p(x)", [1e-20], 1e-20, [1]),
    ("to.where(x == 0.1, x, 0)", [0.1], 0.1, [1]),
    ("to.where(x > 0, to.sqrt(x), 0)", [-1], 0, [0]),
    ("to.where(x > 0, to.sqrt(x), 0)", [0], 0, [0]),
    ("to.where(x > 0, to.sqrt(x), 0)", [4], 2, [0.25]),
    ("to.where(x > 0, to.log(x), 0)", [0], 0, [0]),
    ("to.where(x > 0, to.log(x), 0)", [-1], 0, [0]),
    ("to.where(y != 0, x / y, 0)", [1, 0], 0, [0, 0]),
    ("to.where(to.isnan(x), 1, x * x)", [nan], 1, [0]),
    ("x * to.detach(x)", [3], 9, [3]),
]

UNARY = [
    "abs", "sign", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin",
    "acos", "atan", "sinh", "cosh", "tanh", "sigmoid", "erf", "floor", "ceil", "round",
]  # fmt: skip
BINARY = ["atan2", "minimum", "maximum", "pow", "remainder", "div"]
GRID = [0, -0.0, 1, -1, 0.3, -0.7, 2.5, -3, 17.25, -40, 1e-10, 1e10, inf, -inf, nan]


def side_by_side(name, arities):
    """One operator for many expressions, each with inputs of its own, so that one build serves."""
    parameters = [[f"{letter}{k}" for letter in "xyz"[:n]] for k, n in enumerate(arities.values())]
    calls = [
        f"(lambda {', '.join('xyz'[: len(own)])}: {expression})({', '.join(own)})"
        for expression, own in zip(arities, parameters)
    ]
    namespace = {"to": to, "torch": torch}
    exec(f"def {name}({', '.join(sum(parameters, []))}): return {', '.join(calls)}", namespace)
    return lib.formula(namespace[name])


ARITIES = {expression: len(arguments) for expression, arguments, *_ in CASES}


@functools.cache
def all_cases():
    return side_by_side("all_cases", ARITIES)


def assert_filled(tensor, number, signed=False):
    expected = torch.full_like(tensor, number)
    torch.testing.assert_close(tensor, expected, rtol=1e-6, atol=0, equal_nan=True)
    assert not signed or math.isnan(number) or torch.equal(tensor.signbit(), expected.signbit())


@pytest.mark.parametrize("length", [1, 67])
@pytest.mark.parametrize("expression, arguments, value, slopes", CASES, ids=str)
def test_value_and_slopes(expression, arguments, value, slopes, length, device):
    output = list(ARITIES).index(expression)
    first = sum(list(ARITIES.values())[:output])
    own = slice(first, first + len(arguments))
    numbers = [1.0] * sum(ARITIES.values())
    numbers[own] = arguments
    inputs = [torch.full((length,), float(x), requires_grad=True) for x in numbers]
    outputs = all_cases()(*inputs)
    assert_filled(outputs[output].detach(), value, signed=True)
    if slopes is None:
        return
    grads = torch.autograd.grad(outputs, inputs, [torch.ones(length)] * len(outputs))
    for grad, slope in zip(grads[own], slopes):
        assert_filled(grad, slope)

    weights = [2.0 ** (k % 3) for k in range(len(inputs))]
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(x, torch.full_like(x, w)) for x, w in zip(inputs, weights)]
        tangent = forward_ad.unpack_dual(all_cases()(*duals)[output]).tangent
    assert_filled(tangent.detach(), sum(w * slope for w, slope in zip(weights[own], slopes)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_function_matches_pytorch(dtype, device):
    arities = {f"to.{name}(x)": 1 for name in UNARY} | {f"torch.{name}(x, y)": 2 for name in BINARY}
    pairs = torch.cartesian_prod(*[torch.tensor(GRID, dtype=dtype)] * 2).T.contiguous()
    inputs = [[x.clone().requires_grad_() for x in pairs[:arity]] for arity in arities.values()]
    outputs = side_by_side("every_function", arities)(*sum(inputs, []))
    torch.autograd.backward(outputs, [torch.ones_like(y) for y in outputs])
    for name, own, got in zip(UNARY + BINARY, inputs, outputs):
        expected = getattr(torch, name)(*own)
        label = lambda text, name=name: f"{name}: {text}"
        torch.testing.assert_close(got, expected, equal_nan=True, msg=label)
        for x, slope in zip(own, torch.autograd.grad(expected.sum(), own)):
            # At an infinity the form of PyTorch's rule, not the function, decides on NaN.
            defined = ~slope.isnan() & torch.stack(own).isfinite().all(0)
            torch.testing.assert_close(x.grad[defined], slope[defined], msg=label)


@pytest.mark.parametrize("length", [1, 67])
def test_exponent_as_attribute(length, device):
    @lib.formula
    def power(x, y: float):
        return x**y

    for base, y, value, slope in [(0, 0, 1, 0), (0, 2, 0, 0), (0, 0.5, 0, inf), (-2, 3, -8, 12)]:
        x = torch.full((length,), float(base), requires_grad=True)
        result = power(x, y)
        result.backward(torch.ones(length))
        assert_filled(result.detach(), value)
        assert_filled(x.grad, slope)
    assert_filled(power(torch.full((length,), nan), 0), 1)


@pytest.mark.parametrize("length", [1, 67])
def test_float64_keeps_all_its_bits(length, device):
    constants = [inf, -inf, nan, -0.0, 1e-320, 0.1]

    @lib.formula("[n] -> [n], [n], [n], [n], [n], [n], [n], [n], [n]")
    def exact(x, scale: float):
        fixed = [lambda i, constant=constant: constant for constant in constants]
        return *fixed, lambda i: i / 3, lambda i: scale, lambda i: to.sin(x[i])

    *fixed, thirds, scale, sine = exact(torch.full((length,), 1e22, dtype=torch.float64), 1 / 3)
    assert [repr(y.tolist()) for y in fixed] == [repr([c] * length) for c in constants]
    assert thirds.tolist() == [i / 3 for i in range(length)]
    assert scale.tolist() == [1 / 3] * length
    assert sine.tolist() == pytest.approx([-0.8522008497671888] * length, rel=1e-15)


def test_mish_at_100_has_pytorchs_slope_or_the_true_one(device):
    @lib.formula
    def mish(x):
        return x * to.tanh(to.log1p(to.exp(x)))

    x = torch.full((67,), 100.0, requires_grad=True)
    mish(x).backward(torch.ones(67))
    assert (x.grad.isnan() | (x.grad == 1)).all()


@pytest.mark.parametrize("exponent", [1.5, -1.5, 2.5, -2.5])
def test_half_powers_are_within_four_ulp_everywhere(exponent, device):
    @lib.formula
    def half_power(x):
        return x**exponent

    special = torch.tensor([0, -0.0, inf, -inf, nan, -1, 1e-45])
    x = torch.cat([special, torch.logspace(-44, 38, 1_000_000, dtype=torch.float64).float()])
    expected = torch.pow(x.double(), torch.tensor(exponent, dtype=torch.float64)).float()
    got = half_power(x)
    torch.testing.assert_close(got[:7], expected[:7], rtol=0, atol=0, equal_nan=True)
    assert not got[:4].signbit().any()
    assert (got[7:].view(torch.int32) - expected[7:].view(torch.int32)).abs().max() <= 4
