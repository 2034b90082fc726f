"""What a formula sees in place of numbers. Each use is forwarded to the C++ builder."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from .aliases import Holder, frozen
from .context import current_trace
from .lookups import noted_hash

CAPTURED = (
    "a formula cannot use a captured tensor or array: make it a parameter, "
    "or freeze its elements with to.table(t.tolist())"
)
_REAL_ONLY = "expected a real number, got complex: take .real, .imag or abs of it"


class KindError(TypeError):
    """A real number stands where a complex one must, or the reverse."""


def term(thing: object) -> Any:
    """`thing` as the builder takes it: a node, or a Python bool, int or float."""
    if isinstance(thing, Value):
        node, _, imaginary = thing._content()
        if imaginary is not None:
            raise KindError(_REAL_ONLY)
        return node
    if isinstance(thing, (bool, np.bool_)):
        return bool(thing)
    if isinstance(thing, numbers.Integral):
        return int(thing)
    if isinstance(thing, numbers.Real) or is_symbolic_number(thing):
        return float(thing)  # type: ignore[arg-type]
    if isinstance(thing, torch.Tensor):
        return term(current_trace().table.lift(thing))
    if isinstance(thing, Traced):
        raise TypeError(
            f"expected one value, got the tensor {thing!r}: index it, as in `lambda i: x[i]`, or "
            "reduce it, as in x.sum()"
        )
    if isinstance(thing, np.ndarray):
        raise TypeError(CAPTURED)
    if isinstance(thing, complex):
        raise KindError(_REAL_ONLY)
    remedy = "; is a `return` missing?" if thing is None else ""
    raise TypeError(f"expected a real number or a traced value, got {type(thing).__name__}{remedy}")


def is_symbolic_number(thing: object) -> bool:
    """Such as SymPy's pi."""
    return not isinstance(thing, Traced) and getattr(thing, "is_number", False) is True


def operate(name: str, *operands: Any) -> Any:
    """The builder's operation of that name. On tensors it works element by element."""
    trace = current_trace()
    terms, dtype = [], None
    for operand in operands:
        if isinstance(operand, Value):
            node, own, imaginary = operand._content()
            if imaginary is not None:
                return trace.table.operate(name, operands)
            terms.append(node)
            if own is not dtype and own is not None:
                dtype = own if dtype is None else torch.promote_types(dtype, own)
        elif isinstance(operand, (Traced, torch.Tensor, complex)):
            return trace.table.operate(name, operands)
        else:
            terms.append(term(operand))
    return result_of(trace.builder.call(name, terms), dtype)


def detaches() -> bool:
    """Whether the function is inside `torch.no_grad()`. A backward is derived all the same."""
    return not torch.is_grad_enabled() and not current_trace().is_in_backward


def result_of(node: Any, dtype: torch.dtype | None) -> Value:
    if detaches():
        node = current_trace().builder.call("detach", [node])
    return Value(node, dtype if dtype is not None and node.kind == "float" else None)


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: operate(name, self)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: operate(name, self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: operate(name, other, self)


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def update(self: Traced, other: Any) -> Any:
        if self.shape == () and self._parameter not in current_trace().setting.mutated:
            if not detaches():
                return operate(name, self, other)
            self = frozen(self)  # the result keeps the gradient of the old value, as in PyTorch
        return getattr(self, f"{name}_")(other)

    return update


def untraceable(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise TypeError(message)

    return refuse


# NumPy's names for what PyTorch calls otherwise.
_NUMPY_NAMES = {"equal": "eq", "power": "pow", "invert": "bitwise_not", "conjugate": "conj"}


class Traced(Holder):
    """A value or a tensor. Its methods, and PyTorch's functions of it, are rows of the table."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[Any, ...]:
        return ()

    # fmt: off
    __add__, __radd__, __iadd__ = _binary("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__, __isub__ = _binary("sub"), _reflected("sub"), _in_place("sub")
    __mul__, __rmul__, __imul__ = _binary("mul"), _reflected("mul"), _in_place("mul")
    __truediv__, __rtruediv__, __itruediv__ = _binary("div"), _reflected("div"), _in_place("div")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("remainder")
    __pow__, __rpow__, __ipow__ = _binary("pow"), _reflected("pow"), _in_place("pow")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __ilshift__, __irshift__ = _in_place("bitwise_left_shift"), _in_place("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __neg__, __invert__ = _unary("neg"), _unary("bitwise_not")
    __abs__, __round__ = _unary("abs"), _unary("round")
    # fmt: on

    def __pos__(self) -> Any:
        return self

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def __rmatmul__(self, other: Any) -> Any:
        return current_trace().table.call(torch.matmul, (other, self), {})

    def __getitem__(self, key: Any) -> Any:
        return current_trace().table.attribute(self, "__getitem__")(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        current_trace().table.attribute(self, "__setitem__")(key, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return current_trace().table.attribute(self, name)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return current_trace().table.call(function, args, kwargs or {})

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """Lets NumPy's scalars stand left of an operator."""
        # NumPy wraps its own scalar in an array before it compares.
        scalars = [a[()] if isinstance(a, np.ndarray) else a for a in args]
        if any(isinstance(a, np.ndarray) for a in scalars):
            raise TypeError(CAPTURED)
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        own = getattr(torch, _NUMPY_NAMES.get(name, name), None)
        if own is None:
            raise TypeError(f"formulas have no operation numpy.{name}: use PyTorch's functions")
        return current_trace().table.call(own, scalars, kwargs)

    def _sympy_(self) -> NoReturn:
        """Makes SymPy's numbers leave an operator to this operand."""
        from sympy import SympifyError

        raise SympifyError("a traced value is no SymPy expression: use to.from_sympy")

    def __bool__(self) -> bool:
        answer = known(self)
        return bool(answer) if isinstance(answer, int) else self._refuse_branch()

    @property
    def data(self) -> Any:
        return current_trace().table.attribute(self, "data")

    @data.setter
    def data(self, value: Any) -> None:
        self.data.copy_(value)

    _refuse_branch = untraceable(
        "Python cannot branch on a traced value, which is known only when the operator runs: "
        "write to.where(condition, a, b) for `if`, & | ~ for `and`, `or` and `not`, "
        "(a < b) & (b < c) for a < b < c, and to.maximum or to.minimum for max and min. "
        "A parameter annotated to.Static[bool] is a Python value"
    )
    __index__ = __int__ = untraceable(
        "Python cannot use a traced value as an int, since it is known only when the operator "
        "runs: write to.sum(n, lambda k: ...) for a loop over range(n), to.table(items)[k] for a "
        "list or a captured tensor, and v.long() for int(v). A parameter annotated to.Static[int] "
        "is a Python value"
    )
    __float__ = item = tolist = untraceable(
        "Python cannot use a traced value as a float, since it is known only when the operator "
        "runs: write to.exp for math.exp, and likewise the others, and v.float() for float(v)"
    )


NO_AXIS = (
    "this value has no named axis, so it takes no index and has no elements to loop over: "
    'name its axes in the shape string, as in "[..., n] -> [..., n]", and use to.sum'
)


class Scalar(NamedTuple):
    node: Any
    dtype: torch.dtype | None  # that eager PyTorch would give a float or each part, if known
    imaginary: Any  # a node, if it is complex


class Value(Traced):
    """One number or bool of a formula, known only when the operator runs."""

    __slots__ = ()

    def __init__(self, node: Any, dtype: torch.dtype | None = None, imaginary: Any = None) -> None:
        super().__init__(Scalar(node, dtype, imaginary))

    def __repr__(self) -> str:
        node, _, imaginary = self._content()
        return str(node) if imaginary is None else f"({node}) + ({imaginary})j"

    __hash__ = noted_hash
    __iter__ = __len__ = untraceable(NO_AXIS)


Operand = Value | float


def as_value(thing: Any) -> Value:
    if isinstance(thing, torch.Tensor):
        thing = current_trace().table.lift(thing)
    if isinstance(thing, Value):
        return thing
    if isinstance(thing, complex):
        return complex_value(thing.real, thing.imag)
    number = term(thing)
    return operate({bool: "bool", int: "long", float: "float"}[type(number)], number)


def kind_of(value: Value) -> str:
    """ "bool", "long", "float" or "complex". The first three name the builder's conversions."""
    node, _, imaginary = value._content()
    return node.kind if imaginary is None else "complex"


def parts_of(value: Value) -> tuple[Value, Value | None]:
    node, dtype, imaginary = value._content()
    return Value(node, dtype), None if imaginary is None else Value(imaginary, dtype)


def complex_value(real: Operand, imaginary: Operand) -> Value:
    parts = [as_value(part) for part in (real, imaginary)]
    first, second = (p._content() if kind_of(p) == "float" else p.float()._content() for p in parts)
    dtypes = [part._content().dtype for part in parts]
    dtype = torch.promote_types(*dtypes) if all(dtypes) else dtypes[0] or dtypes[1]
    return Value(first.node, dtype, second.node)


def known(value: Any) -> Any:
    """A Python int or bool if the value is one that no call can change, and else the value."""
    constant = value._content().node.constant if isinstance(value, Value) else None
    return value if constant is None else constant


def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` limited to [min, max]. The slope at either end is 1."""
    if min is None and max is None:
        raise TypeError("clamp needs min, max or both")
    if max is None:
        return operate("clamp_min", x, min)
    return operate("clamp_max", x, max) if min is None else operate("clamp", x, min, max)
