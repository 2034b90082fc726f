"""Sizes as the function sees them: true Python numbers, which also know where they come from."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple


class Axis(NamedTuple):
    tensor: int
    axis: int


class Arithmetic(NamedTuple):
    operation: str
    left: Any  # an Axis, an Arithmetic or a number
    right: Any


def _float_result(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        operands = (plain(other), plain(self)) if is_reflected else (plain(self), plain(other))
        result = getattr(operator, name)(*operands)
        if isinstance(result, float):
            return SizedFloat(result)
        return SizedInt(result) if isinstance(result, int) else result

    return method


def _int_result(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        result = _float_result(name, is_reflected)(self, other)
        if isinstance(result, SizedInt) and self.recorder is not None:
            own, given = self.origin, origin_of(other, self.recorder)
            result.recorder = self.recorder
            result.origin = Arithmetic(name, *((given, own) if is_reflected else (own, given)))
        return result

    return method


class SizedFloat(float):
    """It depends on a size, so it will differ in other calls."""

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


class SizedInt(int):
    """With no origin, or in another trace, it is only known to depend on some size."""

    recorder: object = None
    origin: Axis | Arithmetic | None = None

    def __neg__(self) -> Any:
        return 0 - self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


for _name in ("add", "sub", "mul", "floordiv", "mod", "truediv", "pow"):
    _on_ints = _float_result if _name in ("truediv", "pow") else _int_result
    for _prefix in ("", "r"):
        setattr(SizedInt, f"__{_prefix}{_name}__", _on_ints(_name, bool(_prefix)))
        setattr(SizedFloat, f"__{_prefix}{_name}__", _float_result(_name, bool(_prefix)))


def size_of(value: int, recorder: object, origin: Axis) -> SizedInt:
    size = SizedInt(value)
    size.recorder, size.origin = recorder, origin
    return size


def origin_of(number: Any, recorder: object) -> Any:
    """How to compute it from this trace's sizes, or else the number."""
    is_own = isinstance(number, SizedInt) and number.recorder is recorder
    return number.origin if is_own else number


def plain(number: Any) -> Any:
    if isinstance(number, SizedInt):
        return int.__add__(number, 0)
    return float.__add__(number, -0.0) if isinstance(number, SizedFloat) else number
