"""The pointwise functions of `torch` and `torch.special`, with PyTorch's slopes at their kinks."""

import functools
import math
from typing import Any

import torch

from .._formula import language as to
from .._formula.tensors import Tensor, sample
from .._formula.values import as_value, clamp, operate
from .axes import X, all_of, check, elementwise, expanded, kind, shape_of
from .dtypes import converted, dtype_of, like
from .rows import Family

family = Family("Pointwise")
pointwise = family.pointwise

# The builder's operations, each followed by its other spellings.
_UNARY = (
    "abs absolute, acos arccos, asin arcsin, atan arctan, bitwise_not, ceil, cos, cosh, "
    "digamma special.digamma special.psi, erf special.erf, erfc special.erfc, "
    "erfinv special.erfinv, exp, expm1 special.expm1, floor, isnan, lgamma special.gammaln, log, "
    "log1p special.log1p, neg negative, rsqrt, sigmoid special.expit, sign, sin, sinh, sqrt, tan, "
    "tanh"
)
_BINARY = (
    "atan2 arctan2, bitwise_and, bitwise_or, bitwise_xor, bitwise_left_shift, "
    "bitwise_right_shift, eq, floor_divide, ge greater_equal, gt greater, le less_equal, lt less, "
    "maximum, minimum, mul multiply, ne not_equal, remainder"
)


def _enter_operations() -> None:
    for spellings in _UNARY.split(", "):
        family.anywhere(spellings)(functools.partial(operate, spellings.split()[0]))
    for spellings in _BINARY.split(", "):
        binary = lambda name, x, other: operate(name, x, other)
        family.anywhere(spellings)(functools.partial(binary, spellings.split()[0]))


_enter_operations()
family.anywhere("special.erfcx")(lambda x: operate("erfcx", x))
family.anywhere("clamp clip")(clamp)
family.anywhere("clamp_min")(lambda x, min: clamp(x, min=min))
family.anywhere("clamp_max")(lambda x, max: clamp(x, max=max))
family.anywhere("pow")(lambda x, exponent: operate("pow", x, exponent))
family.anywhere("positive")(lambda x: x)


def real(x: X) -> X:
    """Integers and bools as floats."""
    return x if kind(x) in ("float", "complex") else operate("float", x)


def _widened(x: X) -> X:
    return converted(x, torch.complex128 if kind(x) == "complex" else torch.float64)


def _scaled(x: X, factor: X) -> X:
    return x if isinstance(factor, int) and factor == 1 else factor * x


def _is_true(x: X) -> X:
    return x if kind(x) == "bool" else operate("ne", x, 0)


@family.anywhere("torch.equal")
def equal(x: X, other: X) -> X:
    check(len(shape_of(x)) == len(shape_of(other)), "torch.equal needs tensors of one shape")
    same = operate("eq", x, other)
    return same.all() if isinstance(same, Tensor) else same


@family.anywhere("torch.where")
def where(condition: X, x: X = None, other: X = None) -> X:
    if x is None or other is None:
        raise TypeError("the size of torch.where(condition) depends on data: give it both sides")
    return to.where(condition, x, other)


family.anywhere(".where")(lambda x, condition, other: to.where(condition, x, other))


@family.anywhere()
def masked_fill(x: X, mask: X, value: X) -> X:
    check(not shape_of(value), f"masked_fill takes one value, got {value!r}: use torch.where")
    return to.where(mask, like(value, sample(x)), x)


@family.anywhere("fill .copy")
def fill(x: X, value: X, non_blocking: bool = False) -> X:
    return like(expanded(value, x.shape), sample(x))


family.anywhere(".zero")(lambda x: fill(x, 0))
family.anywhere("add")(lambda x, other, *, alpha=1: operate("add", x, _scaled(other, alpha)))
family.anywhere("sub subtract")(
    lambda x, other, *, alpha=1: operate("sub", x, _scaled(other, alpha))
)
family.anywhere("rsub")(lambda x, other, *, alpha=1: operate("sub", other, _scaled(x, alpha)))
family.anywhere("addcmul")(
    lambda x, tensor1, tensor2, *, value=1: x + _scaled(tensor1, value) * tensor2
)
family.anywhere("addcdiv")(
    lambda x, tensor1, tensor2, *, value=1: x + _scaled(tensor1, value) / tensor2
)
family.anywhere("true_divide")(lambda x, other: operate("div", x, other))
family.anywhere("reciprocal")(lambda x: 1 / x)
family.anywhere("square")(lambda x: x * x if kind(x) != "bool" else x.long())
family.anywhere("float_power")(lambda x, exponent: _widened(x) ** exponent)
family.anywhere("exp2 special.exp2")(lambda x: 2.0**x)
family.anywhere("log2")(lambda x: to.log(x) / math.log(2))
family.anywhere("log10")(lambda x: to.log(x) / math.log(10))
family.anywhere("ldexp")(lambda x, other: x * 2.0**other)
family.anywhere("deg2rad")(lambda x: x * (math.pi / 180))
family.anywhere("rad2deg")(lambda x: x * (180 / math.pi))
family.anywhere("logical_not")(lambda x: ~_is_true(x))
family.anywhere("logical_and")(lambda x, other: _is_true(x) & _is_true(other))
family.anywhere("logical_or")(lambda x, other: _is_true(x) | _is_true(other))
family.anywhere("logical_xor")(lambda x, other: _is_true(x) ^ _is_true(other))
family.anywhere("isposinf")(lambda x: x == math.inf)
family.anywhere("isneginf")(lambda x: x == -math.inf)
family.anywhere("special.ndtr")(lambda x: 0.5 * operate("erfc", real(x) * -math.sqrt(0.5)))


def _parts(x: X) -> list[X]:
    return [x.real, x.imag] if kind(x) == "complex" else [x]


@pointwise()
def isinf(x: X) -> X:
    return ~all_of(to.abs(part) != math.inf for part in _parts(x))


@pointwise()
def isfinite(x: X) -> X:
    return all_of(to.abs(part) < math.inf for part in _parts(x))


@pointwise()
def isclose(x: X, other: X, rtol: X = 1e-5, atol: X = 1e-8, equal_nan: bool = False) -> X:
    check(
        not any(isinstance(t, float) and t < 0 for t in (rtol, atol)), "a tolerance is at least 0"
    )
    error = to.abs(real(x) - real(other))
    close = (x == other) | ((error < math.inf) & (error <= atol + to.abs(rtol * other)))
    return close | (to.isnan(x) & to.isnan(other)) if equal_nan else close


@pointwise()
def signbit(x: X) -> X:
    x = as_value(x)
    return (x < 0) | (1 / x < 0) if kind(x) == "float" else x < 0


@pointwise()
def copysign(x: X, other: X) -> X:
    size = to.abs(real(x))
    return to.where(signbit(other), -size, size)


@pointwise("trunc fix")
def trunc(x: X) -> X:
    return to.where(x < 0, to.ceil(x), to.floor(x)) if kind(x) == "float" else x


family.anywhere("frac")(lambda x: x - trunc(x))


@pointwise("round special.round")
def round_(x: X, *, decimals: int = 0) -> X:
    if decimals == 0:
        return to.round(x)
    scale = 10.0 ** abs(decimals)
    return to.round(x * scale) / scale if decimals > 0 else to.round(x / scale) * scale


@pointwise("div divide")
def div(x: X, other: X, *, rounding_mode: str | None = None) -> X:
    check(rounding_mode in (None, "floor", "trunc"), f"there is no rounding_mode={rounding_mode!r}")
    if rounding_mode != "trunc":
        return operate("floor_divide" if rounding_mode else "div", x, other)
    if "float" in (kind(x), kind(other)):
        return trunc(operate("div", x, other))
    return (x - fmod(x, other)) // other


@pointwise()
def fmod(x: X, other: X) -> X:
    x, other = as_value(x), as_value(other)
    size = to.where(x < 0, -x, x) % to.abs(other)
    return to.where(x < 0, -size, size)


@pointwise()
def fmax(x: X, other: X) -> X:
    return to.where((x >= other) | to.isnan(other), x, other)


@pointwise()
def fmin(x: X, other: X) -> X:
    return to.where((x <= other) | to.isnan(other), x, other)


@pointwise()
def heaviside(x: X, values: X) -> X:
    return to.where(x == 0, to.detach(values), like(x > 0, x))


@pointwise()
def lerp(x: X, end: X, weight: X) -> X:
    """Exact at both ends."""
    is_near_start = to.abs(weight) < 0.5
    return to.where(is_near_start, x, end) + to.where(is_near_start, weight, weight - 1) * (end - x)


@pointwise()
def hypot(x: X, other: X) -> X:
    """The squares are scaled, so that they neither overflow nor vanish."""
    scale = to.detach(to.maximum(to.abs(real(x)), to.abs(real(other))))
    length = scale * to.sqrt((x / scale) ** 2 + (other / scale) ** 2)
    is_infinite = (to.abs(x) == math.inf) | (to.abs(other) == math.inf)
    return to.where(is_infinite, math.inf, to.where(scale == 0, 0.0, length))


def _log_of_sum(x: X, y: X, base: float) -> X:
    high, low = to.where(x > y, x, y), to.where(x > y, y, x)
    total = high + to.log1p(to.exp((low - high) * math.log(base))) / math.log(base)
    return to.where((x == y) & (to.abs(x) == math.inf), (x + y) / 2, total)


logaddexp = pointwise("logaddexp")(lambda x, other: _log_of_sum(real(x), real(other), math.e))
pointwise("logaddexp2")(lambda x, other: _log_of_sum(real(x), real(other), 2))


def _times_logarithm(x: X, y: X, logarithm: X) -> X:
    """0 where `x` is. There the slope towards `x` is still the logarithm, if that is finite."""
    is_zero = (x == 0) & ~to.isnan(y) & ~(to.abs(logarithm) < math.inf)
    return to.where(is_zero, 0.0, x * logarithm)


xlogy = pointwise("xlogy special.xlogy")(lambda x, other: _times_logarithm(x, other, to.log(other)))
pointwise("special.xlog1py")(lambda x, other: _times_logarithm(x, other, to.log1p(other)))
pointwise("special.entr")(lambda x: to.where(x < 0, -math.inf, -xlogy(x, x)))


@pointwise("logit special.logit")
def logit(x: X, eps: X = None) -> X:
    x = real(x) if eps is None else to.where(x < eps, eps, to.where(x > 1 - eps, 1 - eps, x))
    return to.log(x / (1 - x))


@pointwise("sinc special.sinc")
def sinc(x: X) -> X:
    """Near 0 the quotient's derivatives would cancel, so a series takes over."""
    angle = math.pi * x
    series = 1.0
    for k in range(7, 0, -1):
        series = 1 - angle * angle * series / (2 * k * (2 * k + 1))
    return to.where(to.abs(angle) < 0.5, series, to.sin(angle) / angle)


_HUGE = 1e9  # past which 1 + x * x is x * x in float64


@pointwise("asinh arcsinh")
def asinh(x: X) -> X:
    size = to.where(x < 0, -real(x), x)
    near = to.log1p(size + size * size / (1 + to.sqrt(1 + size * size)))
    result = to.where(size > _HUGE, to.log(size) + math.log(2), near)
    return to.where(x < 0, -result, result)


@pointwise("acosh arccosh")
def acosh(x: X) -> X:
    over = real(x) - 1
    near = to.log1p(over + to.sqrt(over) * to.sqrt(over + 2))
    return to.where(x > _HUGE, to.log(x) + math.log(2), near)


pointwise("atanh arctanh")(lambda x: 0.5 * (to.log1p(x) - to.log1p(-real(x))))


@pointwise("special.log_ndtr")
def log_ndtr(x: X) -> X:
    t = x * math.sqrt(0.5)
    tail = to.log(operate("erfcx", -t) / 2) - t * t
    return to.where(x < -1, tail, to.log1p(-operate("erfc", t) / 2))


@pointwise("mvlgamma special.multigammaln")
def mvlgamma(x: X, p: int) -> X:
    check(p >= 1, f"p is at least 1, got {p}")
    return sum(operate("lgamma", x - k / 2) for k in range(p)) + p * (p - 1) * math.log(math.pi) / 4


@family.anywhere()
def nan_to_num(x: X, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> X:
    if kind(x) in ("bool", "long"):
        return x
    if posinf is None or neginf is None:
        most = torch.finfo(dtype_of(x)).max
        posinf, neginf = most if posinf is None else posinf, -most if neginf is None else neginf

    def replace(value: X) -> X:
        number = to.where(value == math.inf, posinf, to.where(value == -math.inf, neginf, value))
        return to.where(to.isnan(value), 0.0 if nan is None else nan, number)

    return elementwise(replace)(x)
