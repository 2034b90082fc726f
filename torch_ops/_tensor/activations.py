"""The activations of `torch.nn.functional`."""

import math

from .._formula import language as to
from .._formula.sizes import require
from .._formula.values import operate
from .axes import X, axis_of, check, check_floating
from .dtypes import like
from .rows import Family

family = Family("Activations")
pointwise = family.pointwise

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772848, 1.0507009873554804934


@pointwise("threshold F.threshold")
def threshold(x: X, threshold: X, value: X) -> X:
    return to.where(x <= threshold, like(value, x), x)


@pointwise("F.hardtanh")
def hardtanh(x: X, min_val: X = -1.0, max_val: X = 1.0) -> X:
    """Unlike `clamp`, it has slope 0 at its bounds."""
    if isinstance(min_val, (int, float)) and isinstance(max_val, (int, float)):
        check(min_val <= max_val, "min_val cannot be greater than max_val")
    low, high = like(min_val, x), like(max_val, x)
    return to.where(x <= low, low, to.where(x >= high, high, x))


@pointwise("F.leaky_relu")
def leaky_relu(x: X, negative_slope: X = 0.01) -> X:
    return to.where(x > 0, x, x * negative_slope)


@pointwise("F.elu")
def elu(x: X, alpha: X = 1.0) -> X:
    return to.where(x > 0, x, alpha * to.expm1(x))


@pointwise("F.gelu")
def gelu(x: X, approximate: str = "none") -> X:
    check(approximate in ("none", "tanh"), f'approximate= is "none" or "tanh", got {approximate!r}')
    if approximate == "none":
        return 0.5 * x * (1 + to.erf(x * math.sqrt(0.5)))
    return x * to.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


@pointwise("F.softplus")
def softplus(x: X, beta: X = 1.0, threshold: X = 20.0) -> X:
    return to.where(x * beta > threshold, x, to.log1p(to.exp(x * beta)) / beta)


@pointwise("F.logsigmoid")
def logsigmoid(x: X) -> X:
    return to.where(x < 0, x, 0) - to.log1p(to.exp(to.where(x < 0, x, -x)))


@pointwise("F.softshrink")
def softshrink(x: X, lambd: X = 0.5) -> X:
    check(not isinstance(lambd, (int, float)) or lambd >= 0, f"lambd is at least 0, got {lambd}")
    return to.where(to.abs(x) <= lambd, 0, to.where(x > 0, x - lambd, x + lambd))


@pointwise("rrelu F.rrelu")
def rrelu(x: X, lower: X = 1 / 8, upper: X = 1 / 3, training: bool = False) -> X:
    if training:
        raise TypeError("formulas have no rrelu in training: draw its slopes with torch.rand_like")
    return leaky_relu(x, (lower + upper) / 2)


pointwise("relu F.relu")(lambda x: threshold(x, 0, 0))
pointwise("F.relu6")(lambda x: hardtanh(x, 0, 6))
pointwise("selu F.selu")(lambda x: _SELU_SCALE * elu(x, _SELU_ALPHA))
pointwise("celu F.celu")(lambda x, alpha=1.0: to.where(x > 0, x, alpha * to.expm1(x / alpha)))
pointwise("F.silu")(lambda x: x * to.sigmoid(x))
pointwise("F.mish")(lambda x: x * to.tanh(softplus(x, threshold=40.0)))
pointwise("F.softsign")(lambda x: x / (1 + to.abs(x)))
pointwise("F.tanhshrink")(lambda x: x - to.tanh(x))
pointwise("hardshrink F.hardshrink")(lambda x, lambd=0.5: to.where(to.abs(x) <= lambd, 0, x))
pointwise("F.hardsigmoid")(lambda x: hardtanh(x + 3, 0, 6) / 6)
pointwise("F.hardswish")(lambda x: x * hardtanh(x + 3, 0, 6) / 6)


@family.row("prelu F.prelu")
def prelu(x: X, weight: X) -> X:
    check(len(weight.shape) <= 1, f"the weight of prelu has at most one axis, got {weight!r}")
    shape = [-1, *[1] * (len(x.shape) - 2)] if len(x.shape) > 1 else []
    return leaky_relu(x, weight.reshape(shape))


@family.row("F.glu")
def glu(x: X, dim: int = -1) -> X:
    check_floating(x, "glu")
    check(x.shape, "glu needs an axis")
    size = x.shape[axis_of(dim, len(x.shape))]
    require("divisible", operate("eq", size % 2, 0), size, 2)
    return x.narrow(dim, 0, size // 2) * to.sigmoid(x.narrow(dim, size // 2, size // 2))
