"""Checks the Python values of a call, as far as that is the same on every host."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.loader import _C

_WIDE = ("float64", "complex128")


def is_differentiable(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def _real(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError
    return float(value)


def _integer(value: Any) -> int:
    if not isinstance(value, numbers.Integral) or not -(2**63) <= int(value) < 2**63:
        raise TypeError
    return int(value)


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError
    return bool(value)


def _text(value: Any) -> str:
    return str.__str__(value)


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert_each(values: Any) -> list[Any]:
        if not isinstance(values, list | tuple | np.ndarray):
            raise TypeError
        return [convert(value) for value in values]

    return convert_each


_ATTRIBUTES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "Float": ("a float", _real),
    "Int": ("an int of 64 bits", _integer),
    "Bool": ("a bool", _boolean),
    "String": ("a str", _text),
    "IntList": ("a list of ints", _list_of(_integer)),
    "FloatList": ("a list of floats", _list_of(_real)),
}


def attribute(definition: _C.Definition, parameter: Any, value: Any) -> Any:
    """`value` as the plain Python type that the parameter declares."""
    expected, convert = _ATTRIBUTES[parameter.type]
    try:
        return convert(value)
    except (TypeError, OverflowError):
        message = f"expected {expected} for '{parameter.name}', but got {value!r}"
        if parameter.type == "Float" and hasattr(value, "shape"):
            message += "; drop the annotation to make it a tensor, which can have a gradient"
        raise TypeError(definition.located(message)) from None


def is_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def number_dtype(number: Any, spec: Any, others: Sequence[str], default: str) -> str:
    """The dtype for a Python number given as a tensor. It never widens the `others`."""
    if spec.dtype is not None and is_differentiable(spec.dtype) and type(number) is not complex:
        return str(spec.dtype)
    floating = [dtype for dtype in others if is_differentiable(dtype)] or [default]
    wide = any(dtype in _WIDE for dtype in floating)
    if type(number) is complex:
        return "complex128" if wide else "complex64"
    if type(number) is float or (spec.dtype is None and not others):
        return "float64" if wide else "float32"
    return "bool" if type(number) is bool else "int64"
