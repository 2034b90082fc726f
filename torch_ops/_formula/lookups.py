"""Refuses a formula that looks for a traced value among numbers, as in `mode in {1, 2}`.

Python compares hashes first, so such a lookup never reaches `Value.__eq__`: it just misses, and the
formula takes one branch for good. Traced values must stay hashable, since they are the keys of
memos, where a miss is harmless. So each hash is noted, and the lookups are judged after the trace.
"""

import inspect
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType

from .bytecode import lookups_in, value_of

_REFUSAL = (
    "Python cannot find a traced value in a set or a dict, since it is known only when the "
    "operator runs: write (k == 1) | (k == 2) for `k in {1, 2}`, and to.where or "
    "to.table(items)[k] for a dict"
)


def _parts(key: object) -> Iterator[object]:
    if isinstance(key, tuple):
        for item in key:
            yield from _parts(item)
    else:
        yield key


@dataclass
class _Lookup:
    place: str
    container: dict[object, object] | set[object] | frozenset[object] | None  # None if unknown
    sought: set[int] = field(default_factory=set)


class _Hashes:
    """The traced values that one trace has hashed. They are known by their ids."""

    def __init__(self) -> None:
        self.values: dict[int, object] = {}  # keeps each id taken
        self.stored: set[int] = set()  # hashed for anything but a lookup
        self.lookups: dict[tuple[object, ...], _Lookup] = {}

    def note(self, value: object, frame: FrameType) -> None:
        self.values[id(value)] = value
        code, offset = frame.f_code, frame.f_lasti
        sites = lookups_in(code)
        if offset not in sites:
            self.stored.add(id(value))
            return
        container = value_of(sites[offset], frame)
        if not isinstance(container, dict | set | frozenset):
            container = None
        lookup = _Lookup(f"{code.co_filename}:{frame.f_lineno}", container)
        self.lookups.setdefault((lookup.place, offset, id(container)), lookup).sought.add(id(value))

    def is_harmless(self, lookup: _Lookup) -> bool:
        """Whether it looked in a memo, or where no number could have matched."""
        if lookup.container is None:
            return not lookup.sought.isdisjoint(self.stored)
        parts = [part for key in lookup.container for part in _parts(key)]
        is_memo = any(id(part) in self.values for part in parts)
        return is_memo or not any(isinstance(part, numbers.Number) for part in parts)


_hashes: ContextVar[_Hashes | None] = ContextVar("formula_hashes", default=None)


def noted_hash(value: object) -> int:
    """`Value.__hash__`."""
    hashes, own = _hashes.get(), inspect.currentframe()
    frame = own and own.f_back
    while frame and frame.f_code.co_name == "__hash__":  # of a key that holds the value
        frame = frame.f_back
    if hashes and frame:
        hashes.note(value, frame)
    return object.__hash__(value)


@contextmanager
def checking_lookups() -> Iterator[None]:
    hashes = _Hashes()
    token = _hashes.set(hashes)
    try:
        yield
    except KeyError as error:
        if any(id(part) in hashes.values for part in _parts(error.args)):
            raise TypeError(_REFUSAL).with_traceback(error.__traceback__) from None
        raise
    finally:
        _hashes.reset(token)
    for lookup in hashes.lookups.values():
        if not hashes.is_harmless(lookup):
            raise TypeError(f"{lookup.place}: {_REFUSAL}")
