"""SymPy expressions as values of a formula."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from .._formula import language as to
from .._formula.values import Value, operate

Conversion = Callable[..., Any]


def _folding(function: Conversion) -> Conversion:
    return lambda *operands: functools.reduce(function, operands)


def _named(operation: str) -> Conversion:
    return functools.partial(operate, operation)


def _logical(operation: str) -> Conversion:
    return lambda *operands: _folding(_named(operation))(*map(_named("bool"), operands))


_SAME_NAME = "sign exp expm1 log1p sin cos tan asin acos atan atan2 sinh cosh tanh erf floor"

# By class name. Each rule takes the converted arguments.
FUNCTIONS: dict[str, Conversion] = {name: _named(name) for name in _SAME_NAME.split()} | {
    "Abs": to.abs,
    "ceiling": to.ceil,
    "log": lambda x, base=None: to.log(x) if base is None else to.log(x) / to.log(base),
    "cot": lambda x: 1 / to.tan(x),
    "sec": lambda x: 1 / to.cos(x),
    "csc": lambda x: 1 / to.sin(x),
    "coth": lambda x: 1 / to.tanh(x),
    "sech": lambda x: 1 / to.cosh(x),
    "Mod": _named("remainder"),
    "Min": _folding(to.minimum),
    "Max": _folding(to.maximum),
    "Heaviside": lambda x, at_zero=0.5: to.where(x == 0, at_zero, to.where(x > 0, 1.0, 0.0)),
    "KroneckerDelta": lambda i, j: operate("eq", i, j).long(),
    "StrictLessThan": _named("lt"),
    "LessThan": _named("le"),
    "StrictGreaterThan": _named("gt"),
    "GreaterThan": _named("ge"),
    "Equality": _named("eq"),
    "Unequality": _named("ne"),
    "And": _logical("bitwise_and"),
    "Or": _logical("bitwise_or"),
    "Xor": _logical("bitwise_xor"),
    "Not": lambda x: ~operate("bool", x),
    "ITE": lambda condition, a, b: to.where(operate("bool", condition), a, b),
    "UnevaluatedExpr": lambda x: x,
}


class Converter:
    """Converts expressions in which `values` stand for symbols, or for any other part."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        self.values = values
        self.known = dict(values)

    def __call__(self, expression: Any) -> Any:
        if expression not in self.known:
            self.known[expression] = self.convert(expression)
        return self.known[expression]

    def convert(self, expression: Any) -> Any:
        if isinstance(expression, (sympy.Symbol, sympy.IndexedBase)):
            given = ", ".join(map(str, self.values)) or "none"
            raise ValueError(f"no value was given for the symbol {expression}; got {given}")
        if expression is sympy.true or expression is sympy.false:
            return bool(expression)
        if isinstance(expression, sympy.Integer):
            return int(expression)
        if isinstance(expression, (sympy.Number, sympy.NumberSymbol)):
            return float(expression)
        name = type(expression).__name__
        if not isinstance(expression, AppliedUndef):
            if name in ("Add", "Mul", "Pow", "Piecewise", "Indexed", "Sum", "Idx"):
                return getattr(self, name.lower())(*expression.args)
            if name in FUNCTIONS:
                return FUNCTIONS[name](*map(self, expression.args))
        raise ValueError(f"formulas have no counterpart of {name}, in {expression}")

    def add(self, first: Any, *rest: Any) -> Any:
        total = self(first)
        for part in rest:
            subtracted = part.is_Mul and part.args[0] == -1
            total = total - self(-part) if subtracted else total + self(part)
        return total

    def mul(self, *factors: Any) -> Any:
        # SymPy writes a / b as a * b**-1, which would round twice and overflow sooner.
        below = [f for f in factors if f.is_Pow and f.exp.is_Integer and f.exp < 0]
        above = [self(factor) for factor in factors if factor not in below]
        product = functools.reduce(operator.mul, above) if above else 1
        for factor in below:
            product = operate("div", product, self.pow(factor.base, -factor.exp))
        return product

    def pow(self, base: Any, exponent: Any) -> Any:
        if exponent == 1:
            return self(base)
        if exponent == sympy.Rational(1, 2):
            return to.sqrt(self(base))
        if exponent == sympy.Rational(-1, 2):
            return to.rsqrt(self(base))
        if exponent.is_Integer and exponent < 0:
            return operate("div", 1, self.pow(base, -exponent))
        # Only a power that is known to be whole stays an integer: 2**k is 0.5 at k = -1.
        is_whole = exponent.is_integer and exponent.is_nonnegative
        return operate(
            "pow", self(base) if is_whole else operate("float", self(base)), self(exponent)
        )

    def piecewise(self, *pieces: Any) -> Any:
        result: Any = math.nan
        for value, condition in reversed(pieces):
            if condition is sympy.true:
                result = self(value)
            else:
                result = to.where(operate("bool", self(condition)), self(value), result)
        return result

    def index(self, expression: Any) -> Any:
        """SymPy's floor is an integer, while a formula's is a float."""
        value = self(expression)
        return operate("long", value) if expression.has(sympy.floor, sympy.ceiling) else value

    def idx(self, label: Any, *_range: Any) -> Any:
        return self(label)

    def indexed(self, base: Any, *indices: Any) -> Any:
        return self(base)[tuple(map(self.index, indices))]

    def sum(self, term: Any, *limits: Any) -> Value:
        *inner, (symbol, first, last) = limits

        def body(k: Value) -> Any:
            within = Converter({**self.values, symbol: k})
            return within.sum(term, *inner) if inner else within(term)

        return to.sum(to.range(self.index(first), self.index(last) + 1), body)


def convert(expression: Any, values: Mapping[Any, Any]) -> Any:
    if isinstance(expression, (list, tuple, sympy.MatrixBase)):
        return tuple(convert(item, values) for item in expression)
    try:
        expression = sympy.sympify(expression, strict=True)
    except sympy.SympifyError:
        raise TypeError(f"expected a SymPy expression, got {type(expression).__name__}") from None
    return Converter(values)(expression)
