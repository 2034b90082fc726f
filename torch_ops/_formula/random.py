"""Random numbers as a hash of a seed and a place, so that a backward can compute them again."""

import math
from collections.abc import Iterable
from typing import Any

from .context import Retrace, current_trace
from .sizes import as_integer
from .values import Value, operate


def new_stream(places: Iterable[Any]) -> Value:
    """The key of a stream that no earlier draw of this trace has."""
    trace = current_trace()
    if not trace.findings.draws:
        trace.findings.draws = True
        raise Retrace
    trace.streams += 1
    return key_at(operate("next_key", 0, trace.streams), [trace.seed, *places])


def key_at(key: Value, places: Iterable[Any]) -> Value:
    for place in places:
        key = operate("next_key", key, as_integer(place))
    return key


def uniform(key: Value) -> Value:
    drawn: Value = operate("uniform", key)
    return drawn


def normal(key: Value) -> Value:
    """By the method of Box and Muller."""
    radius = operate("sqrt", -2 * operate("log", 1 - uniform(key)))
    drawn: Value = radius * operate("cos", 2 * math.pi * uniform(key_at(key, [1])))
    return drawn


def rand(*indices: Any) -> Value:
    """Uniform in [0, 1), and independent for each batch element, step and tuple of indices."""
    return uniform(new_stream([*current_trace().steps, *indices]))


def randn(*indices: Any) -> Value:
    """Like `rand`, from the standard normal distribution."""
    return normal(new_stream([*current_trace().steps, *indices]))
