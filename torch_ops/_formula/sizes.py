"""Sizes and indices, which are Python ints where they are fixed and traced values elsewhere."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from .context import current_builder
from .values import Value, known, operate, term

Int = Any  # an int or a Value


class Size(tuple[Int, ...]):
    """As `torch.Size`."""

    def numel(self) -> Int:
        return product(self)

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Size(item) if isinstance(key, slice) else item


def product(sizes: Iterable[Int]) -> Int:
    return known(functools.reduce(operator.mul, sizes, 1))


def is_fixed(size: Int, number: int) -> bool:
    return isinstance(size, int) and size == number


def extent(size: Int) -> Int:
    """The size as the length of a loop."""
    return size if isinstance(size, int) else known(operate("unclamped", size))


def equality(a: Int, b: Int) -> Any:
    """True or False if that is known, and else a traced bool."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    if term(a) is term(b) or known(operate("same_size", extent(a), extent(b))) is True:
        return True
    return known(operate("same_size", a, b))


def are_same(a: Int, b: Int) -> bool:
    return equality(a, b) is True


def require(rule: str, condition: Any, a: Int, b: Int) -> None:
    """Raises ValueError now if that can be known, and else RuntimeError in the call."""
    if known(condition) is not True:
        current_builder().require(rule, [term(condition), term(a), term(b)])


def common(a: Int, b: Int, rule: str = "equal") -> Int:
    """The size that both must be."""
    require(rule, equality(a, b), a, b)
    return b if isinstance(b, int) else a


def at_least(size: Int, least: Int) -> None:
    require("at_least", size >= least, least, size)


def at_most(size: Int, most: Int) -> None:
    require("at_most", size <= most, most, size)


def larger(a: Int, b: Int) -> Int:
    is_traced = isinstance(a, Value) or isinstance(b, Value)
    return known(operate("maximum", a, b)) if is_traced else max(a, b)


def smaller(a: Int, b: Int) -> Int:
    is_traced = isinstance(a, Value) or isinstance(b, Value)
    return known(operate("minimum", a, b)) if is_traced else min(a, b)


def quotient(a: Int, b: Int) -> Int:
    """`a // b`, or 0 if `b` is."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b else 0
    return known(operate("quotient", a, b))


def as_integer(number: Any) -> Int:
    node = term(known(number))
    if isinstance(node, float) or (not isinstance(node, int) and node.kind != "long"):
        raise TypeError(f"expected an integer, got {number!r}: divide with //, or use .long()")
    return int(node) if isinstance(node, int) else known(Value(node))


def as_size(number: Any) -> Int:
    """A size that the user gave, in a form that is provably not negative."""
    size = as_integer(number)
    at_least(size, 0)
    return larger(size, 0)


def checked(index: Int, size: Int) -> Int:
    """An index into an axis with no boundary. A negative Python int counts from the end."""
    if isinstance(index, int) and isinstance(size, int):
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of range for an axis of size {size}")
        return index % size
    is_from_end = isinstance(index, int) and index < 0
    return known(operate("checked_index", index + size if is_from_end else index, size))
