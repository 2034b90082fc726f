"""What a formula sees in place of numbers and tensors. Each use is forwarded to the C++ builder."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
import torch

from .._core.loader import _C
from .lookups import noted_hash

_builder: ContextVar[_C.FormulaBuilder | None] = ContextVar("formula_builder", default=None)


@contextmanager
def building(builder: _C.FormulaBuilder) -> Iterator[None]:
    token = _builder.set(builder)
    try:
        yield
    finally:
        _builder.reset(token)


def current_builder() -> _C.FormulaBuilder:
    builder = _builder.get()
    if builder is None:
        raise TypeError(
            "the functions and values of a formula work only while lib.formula traces it: "
            "on tensors, use PyTorch's own functions"
        )
    return builder


def term(thing: object) -> Any:
    """`thing` as the builder takes it: a node, or a Python bool, int or float."""
    if isinstance(thing, Value):
        return thing._node
    if isinstance(thing, (bool, np.bool_)):
        return bool(thing)
    if isinstance(thing, numbers.Integral):
        return int(thing)
    if isinstance(thing, numbers.Real):
        return float(thing)
    if isinstance(thing, Indexable):
        thing._refuse()
    if isinstance(thing, (torch.Tensor, np.ndarray)):
        raise TypeError(
            "a formula cannot use a captured tensor or array: make it a parameter, "
            "or freeze its elements with to.table(t.tolist())"
        )
    remedy = "; is a `return` missing?" if thing is None else ""
    raise TypeError(f"expected a real number or a traced value, got {type(thing).__name__}{remedy}")


def operate(name: str, *operands: object) -> Value:
    return Value(current_builder().call(name, [term(operand) for operand in operands]))


def clamp(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Value:
    """`x` limited to [min, max]. The slope at either end is 1."""
    if min is None and max is None:
        raise TypeError("clamp needs min, max or both")
    if max is None:
        return operate("clamp_min", x, min)
    return operate("clamp_max", x, max) if min is None else operate("clamp", x, min, max)


def _unary(name: str) -> Callable[[Value], Value]:
    return lambda self: operate(name, self)


def _binary(name: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: operate(name, self, other)


def _reflected(name: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: operate(name, other, self)


def _untraceable(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise TypeError(message)

    return refuse


# PyTorch's and NumPy's other names for the builder's operations.
_ALIASES = {
    "absolute": "abs", "arccos": "acos", "arcsin": "asin", "arctan": "atan", "arctan2": "atan2",
    "clip": "clamp", "divide": "div", "equal": "eq", "greater": "gt", "greater_equal": "ge",
    "less": "lt", "less_equal": "le", "multiply": "mul", "negative": "neg", "not_equal": "ne",
    "power": "pow", "subtract": "sub", "true_divide": "div",
}  # fmt: skip


def _foreign_call(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Value:
    for argument in arguments:
        if isinstance(argument, (torch.Tensor, np.ndarray, Indexable)):
            term(argument)
    name = _ALIASES.get(name, name)
    if name == "clamp":
        return clamp(*arguments, **keywords)
    if keywords:
        raise TypeError(f"in a formula, {name} takes no keyword, got {', '.join(keywords)}")
    return operate(name, *arguments)


class _Traced:
    """Makes `torch.exp(v)` mean `to.exp(v)`, and lets NumPy's scalars stand left of an operator."""

    __slots__ = ()

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Value:
        return _foreign_call(function.__name__, arguments, keywords or {})

    def __array_ufunc__(
        self, function: Any, method: str, *arguments: Any, **keywords: Any
    ) -> Value:
        # NumPy wraps its own scalar in an array before it compares.
        scalars = tuple(a[()] if isinstance(a, np.ndarray) else a for a in arguments)
        return _foreign_call(
            function.__name__ if method == "__call__" else method, scalars, keywords
        )


class Value(_Traced):
    """One float, integer or bool of a formula, known only when the operator runs."""

    __slots__ = ("_node",)
    shape: tuple[()] = ()

    def __init__(self, node: Any) -> None:
        self._node = node

    def __repr__(self) -> str:
        return str(self._node)

    def __pos__(self) -> Value:
        return self

    # fmt: off
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __neg__, __invert__ = _unary("neg"), _unary("bitwise_not")
    __abs__, __round__ = _unary("abs"), _unary("round")
    __hash__ = noted_hash

    abs, sign, detach, isnan = _unary("abs"), _unary("sign"), _unary("detach"), _unary("isnan")
    floor, ceil, round = _unary("floor"), _unary("ceil"), _unary("round")
    sqrt, rsqrt, erf, sigmoid = _unary("sqrt"), _unary("rsqrt"), _unary("erf"), _unary("sigmoid")
    exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
    asin, acos, atan, atan2 = _unary("asin"), _unary("acos"), _unary("atan"), _binary("atan2")
    sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
    minimum, maximum, pow, clamp = _binary("minimum"), _binary("maximum"), _binary("pow"), clamp
    long, float, bool = _unary("long"), _unary("float"), _unary("bool")
    # fmt: on

    __bool__ = _untraceable(
        "Python cannot branch on a traced value, which is known only when the operator runs: "
        "write to.where(condition, a, b) for `if`, & | ~ for `and`, `or` and `not`, "
        "(a < b) & (b < c) for a < b < c, and to.maximum or to.minimum for max and min"
    )
    __index__ = __int__ = _untraceable(
        "Python cannot use a traced value as an int, since it is known only when the operator "
        "runs: write to.sum(n, lambda k: ...) for a loop over range(n), to.table(items)[k] for a "
        "list or a captured tensor, and v.long() for int(v)"
    )
    __float__ = item = _untraceable(
        "Python cannot use a traced value as a float, since it is known only when the operator "
        "runs: write to.exp for math.exp, and likewise the others, and v.float() for float(v)"
    )
    __getitem__ = __iter__ = __len__ = _untraceable(
        "this value has no named axis, so it takes no index and has no elements to loop over: "
        'name its axes in the shape string, as in "[..., n] -> [..., n]", and use to.sum'
    )

    def __getattr__(self, name: str) -> NoReturn:
        methods = ", ".join(sorted(m for m in vars(Value) if m[0] != "_" and m != "item"))
        raise AttributeError(f"a traced value has no `{name}`; it has {methods}")


Operand = Value | float


class Indexable(_Traced):
    """An input, a stage or a table with named axes. Indexing it gives a value."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> tuple[Any, ...]:
        """The sizes of the named axes: Python ints where they are fixed, else traced values."""
        return tuple(
            Value(size) if isinstance(size, _C.FormulaNode) else size for size in self._tensor.shape
        )

    def __repr__(self) -> str:
        return f"{self._tensor.name}{list(self.shape)}"

    def __getitem__(self, indices: Any) -> Value:
        indices = indices if isinstance(indices, tuple) else (indices,)
        if any(index is ... or index is None or isinstance(index, slice) for index in indices):
            raise TypeError(
                f"a formula reads one element of {self._tensor.name} at a time, with no `:`, `...` "
                "or None: give one integer for each named axis, and none for the batch"
            )
        return Value(current_builder().read(self._tensor, [term(index) for index in indices]))

    def _refuse(self, *_: object) -> NoReturn:
        name = self._tensor.name
        raise TypeError(
            f"{name} has named axes, and a formula works on one element at a time: index it, as "
            f"in `lambda i: 2 * {name}[i]`, loop with to.sum, and take sizes from {name}.shape"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse
    __pow__ = __rpow__ = __neg__ = __abs__ = __invert__ = __and__ = __or__ = __xor__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
    __bool__ = __iter__ = __len__ = __float__ = __index__ = _refuse
    __hash__ = object.__hash__

    __setitem__ = _untraceable(
        "a formula assigns to no element: make a new tensor with to.stage or to.scatter_add"
    )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a tensor in a formula has only `shape` and indexing, not `{name}`: "
            "index it to get a value, or reduce with to.sum, to.amax or to.amin"
        )


def expose(tensor: Any) -> Any:
    """A tensor of the builder as a formula sees it: with no named axis, a plain value."""
    return Indexable(tensor) if tensor.shape else Value(current_builder().read(tensor, []))
