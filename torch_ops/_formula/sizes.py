"""Sizes and indices, which are Python ints where they are fixed and traced values elsewhere."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from .context import current_builder, current_trace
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


def oracle_for(*sizes: Int) -> Any:
    """Under `to.fuse`, what answers questions about these if they are traced sizes. Else None."""
    oracle = current_trace().sizes
    traced = [size for size in sizes if isinstance(size, Value)] if oracle else ()
    return (
        oracle
        if traced and all(term(s).is_static and term(s).kind == "long" for s in traced)
        else None
    )


def is_less(a: Int, b: Int) -> Any:
    """True or False if that is known, and else a traced bool."""
    answer = known(a < b)
    oracle = isinstance(answer, Value) and oracle_for(a, b)
    return oracle.is_less(a, b) if oracle else answer


def from_start(place: Int, size: Int) -> Int:
    """A negative one counts from the end."""
    is_negative = is_less(place, 0)
    if isinstance(is_negative, bool):
        return known(place + size) if is_negative else place
    return operate("where", is_negative, place + size, place)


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
    if equality(a, b) is True:
        return True
    oracle = oracle_for(a, b)
    return oracle is not None and oracle.is_equal(a, b)


def require(rule: str, condition: Any, a: Int, b: Int) -> None:
    """Raises ValueError now if that can be known, and else RuntimeError in the call."""
    is_checked = (
        current_trace().sizes and isinstance(condition, Value) and term(condition).is_static
    )
    if known(condition) is not True and not is_checked:  # eager PyTorch checks each example
        current_builder().require(rule, [term(condition), term(a), term(b)])


def common(a: Int, b: Int, rule: str = "equal") -> Int:
    """The size that both must be."""
    is_equal = equality(a, b)
    if is_equal is not True and (oracle := oracle_for(a, b)):
        oracle.equate(a, b)
    require(rule, is_equal, a, b)
    return b if isinstance(b, int) else a


def at_least(size: Int, least: Int) -> None:
    require("at_least", size >= least, least, size)


def at_most(size: Int, most: Int) -> None:
    require("at_most", size <= most, most, size)


def larger(a: Int, b: Int) -> Int:
    if oracle_for(a, b):
        return b if is_less(a, b) else a
    is_traced = isinstance(a, Value) or isinstance(b, Value)
    return known(operate("maximum", a, b)) if is_traced else max(a, b)


def smaller(a: Int, b: Int) -> Int:
    if oracle_for(a, b):
        return b if is_less(b, a) else a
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
