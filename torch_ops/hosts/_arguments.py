"""Checks the Python values of a call, as far as that is the same on every host."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.loader import _C

NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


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


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "Float": _real,
    "Int": _integer,
    "Bool": _boolean,
    "String": _text,
    "IntList": _list_of(_integer),
    "FloatList": _list_of(_real),
}


def attribute(definition: _C.Definition, parameter: Any, value: Any) -> Any:
    """`value` as the plain Python type that the parameter declares."""
    try:
        return _CONVERSIONS[parameter.type](value)
    except (TypeError, OverflowError):
        message = f"expected {parameter.expected} for '{parameter.name}', but got {value!r}"
        if parameter.type == "Float" and hasattr(value, "shape"):
            message += "; drop the annotation to make it a tensor, which can have a gradient"
        raise TypeError(definition.located(message)) from None


def is_number(value: Any) -> bool:
    return type(value) in NUMBER_DTYPES
