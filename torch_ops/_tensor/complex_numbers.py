"""Complex numbers as pairs of reals. Gradients of the pairs are PyTorch's convention already."""

import math
from collections.abc import Callable, Sequence

from .._formula import language as to
from .._formula.aliases import view_of
from .._formula.parts import part_at
from .._formula.sizes import common
from .._formula.tensors import element, lazy
from .._formula.values import KindError, Value, as_value, complex_value, kind_of, operate, parts_of
from .axes import X, check, elementwise, kind
from .pointwise import hypot, real
from .rows import Family

family = Family("Complex numbers")


def is_complex(x: X) -> bool:
    return isinstance(x, complex) or (isinstance(x, Value) and kind_of(x) == "complex")


def _parts(z: X) -> tuple[X, X]:
    a, b = parts_of(as_value(z))
    return real(a), 0.0 if b is None else b


def _by_parts(name: str) -> Callable[..., X]:
    return lambda *zs: complex_value(*(operate(name, *own) for own in zip(*map(_parts, zs))))


def _multiply(z: X, w: X) -> X:
    z, w = (w, z) if isinstance(z, complex) or not is_complex(z) else (z, w)
    (a, b), (c, d) = _parts(z), _parts(w)
    if not is_complex(w):
        return complex_value(a * c, b * c)
    if not is_complex(z):
        return complex_value(a * c, a * d)
    if isinstance(w, complex) and w.real == 0:
        return complex_value(-b * d, a * d)
    return complex_value(a * c - b * d, a * d + b * c)


def _divide(z: X, w: X) -> X:
    (a, b), (c, d) = _parts(z), _parts(w)
    if not is_complex(w):
        return complex_value(a / c, b / c)
    scale = to.detach(to.maximum(to.abs(c), to.abs(d)))  # keeps the squares in range
    p, q = c / scale, d / scale
    below = c * p + d * q
    return complex_value((a * p + b * q) / below, (b * p - a * q) / below)


def _polar(length: X, angle: X) -> X:
    return complex_value(length * to.cos(angle), length * to.sin(angle))


def _exp(z: X) -> X:
    a, b = _parts(z)
    return _polar(to.exp(a), b)


def _expm1(z: X) -> X:
    a, b = _parts(z)
    return complex_value(to.expm1(a) * to.cos(b) - 2 * to.sin(b / 2) ** 2, to.exp(a) * to.sin(b))


def _log(z: X) -> X:
    a, b = _parts(z)
    return complex_value(to.log(hypot(a, b)), to.atan2(b, a))


def _log1p(z: X) -> X:
    a, b = _parts(z)
    near = complex_value(0.5 * to.log1p(a * (a + 2) + b * b), to.atan2(b, a + 1))
    return to.where(to.abs(a) + to.abs(b) < 0.5, near, _log(1 + z))


def _sqrt(z: X) -> X:
    a, b = _parts(z)
    large = to.sqrt(0.5 * hypot(a, b) + 0.5 * to.where(a < 0, -a, a))
    small, sign = b / (2 * large), to.where(b.signbit(), -1.0, 1.0)
    root = to.where(a < 0, complex_value(sign * small, sign * large), complex_value(large, small))
    return to.where(large == 0, z, root)


def _power(z: X, w: X) -> X:
    if isinstance(w, (int, float)) and w == round(w) and abs(w) <= 64:
        if w < 0:
            return 1 / _power(z, -w)
        if w < 2:
            return z if w else complex_value(1.0, 0.0)
        half = _power(z, w // 2)
        return half * half * z if w % 2 else half * half
    at_zero = to.where(operate("eq", w, 0), 1.0, 0.0)
    is_zero = operate("eq", z, 0) & ((_parts(w)[0] > 0) | operate("eq", w, 0))
    return to.where(is_zero, at_zero, _exp(w * _log(complex_value(*_parts(z)))))


def _sinh(z: X) -> X:
    a, b = _parts(z)
    return complex_value(to.sinh(a) * to.cos(b), to.cosh(a) * to.sin(b))


def _cosh(z: X) -> X:
    a, b = _parts(z)
    return complex_value(to.cosh(a) * to.cos(b), to.sinh(a) * to.sin(b))


def _tanh(z: X) -> X:
    sign = to.where(_parts(z)[0] < 0, -1.0, 1.0)
    decay = _expm1(-2 * sign * z)
    return -sign * decay / (2 + decay)


def _equal(z: X, w: X) -> X:
    (a, b), (c, d) = _parts(z), _parts(w)
    return (a == c) & operate("eq", b, d)


def _where(condition: X, z: X, w: X) -> X:
    return complex_value(*(to.where(condition, *own) for own in zip(_parts(z), _parts(w))))


_OPERATIONS: dict[str, Callable[..., X]] = {
    **{name: _by_parts(name) for name in ("add", "sub", "neg", "detach")},
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "eq": _equal,
    "ne": lambda z, w: ~_equal(z, w),
    "where": _where,
    "bool": lambda z: ~_equal(z, 0),
    "isnan": lambda z: to.isnan(_parts(z)[0]) | to.isnan(_parts(z)[1]),
    "abs": lambda z: hypot(*_parts(z)),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / _sqrt(z),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: -1j * _sinh(1j * z),
    "cos": lambda z: _cosh(1j * z),
    "tan": lambda z: -1j * _tanh(1j * z),
    "sigmoid": lambda z: 1 / (1 + _exp(-z)),
}


def operate_on(name: str, operands: Sequence[X]) -> X:
    """The builder's operation of that name, where some operand is complex."""
    if name not in _OPERATIONS:
        raise KindError(f"{name} takes no complex number: take .real, .imag or abs of it")
    return _OPERATIONS[name](*operands)


def _require_complex(z: X, name: str) -> None:
    if kind(z) != "complex":
        raise KindError(f"{name} needs a complex tensor: add torch.complex64 to dtypes=")


@family.row("real", needs_axes=False, aliases=True)
def real_part(z: X) -> X:
    if kind(z) != "complex":
        return z
    put = elementwise(lambda old, new: complex_value(new, _parts(old)[1]))
    return view_of(z, elementwise(lambda value: _parts(value)[0]), put)


@family.row("imag", needs_axes=False, aliases=True)
def imaginary_part(z: X) -> X:
    _require_complex(z, "imag")
    put = elementwise(lambda old, new: complex_value(_parts(old)[0], new))
    return view_of(z, elementwise(lambda value: _parts(value)[1]), put)


@family.pointwise("conj_physical")
def conjugate(z: X) -> X:
    return complex_value(_parts(z)[0], -_parts(z)[1]) if is_complex(z) else z


@family.row("conj", needs_axes=False, aliases=True)
def conj(z: X) -> X:
    return view_of(z, conjugate, lambda _, new: conjugate(new))


@family.pointwise()
def angle(z: X) -> X:
    if is_complex(z):
        return to.atan2(*reversed(_parts(z)))
    return to.where(to.isnan(z), math.nan, to.where(z < 0, math.pi, 0.0))


@family.pointwise()
def sgn(z: X) -> X:
    return to.where(z == 0, 0.0, z / to.abs(z)) if is_complex(z) else to.sign(z)


def _to_pairs(z: X) -> X:
    return lazy([*z.shape, 2], lambda i: part_at(element(z, i[:-1]), i[-1]), z, computes=False)


def _from_pairs(x: X) -> X:
    pair = lambda i: complex_value(element(x, [*i, 0]), element(x, [*i, 1]))
    return lazy(x.shape[:-1], pair, x, computes=False)


@family.view()
def view_as_real(z: X) -> X:
    _require_complex(z, "view_as_real")
    return view_of(z, _to_pairs, lambda _, new: _from_pairs(new))


@family.view()
def view_as_complex(x: X) -> X:
    check(x.shape and kind(x) == "float", "view_as_complex needs floats, with a last axis of 2")
    common(2, x.shape[-1])
    return view_of(x, _from_pairs, lambda _, new: _to_pairs(new))


family.pointwise("torch.complex")(lambda real, imag: complex_value(real, imag))
family.pointwise("torch.polar")(lambda abs, angle: _polar(abs, angle))
family.pointwise("isreal")(lambda z: operate("eq", _parts(z)[1], 0))
family.anywhere("resolve_conj resolve_neg")(lambda z: z)
