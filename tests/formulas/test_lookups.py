"""Traced values in sets and dicts: a memo works, and a search among numbers is refused."""

import collections
import dataclasses
import functools
import types

import pytest
import torch

import torch_ops as to

lib = to.Library("lookups")
FACTORS = {1: 2.0, 2: 3.0}
SETTINGS = types.SimpleNamespace(factors=FACTORS)


@dataclasses.dataclass(frozen=True)
class Key:
    mode: object


def define(factor_of):
    def scaled(x, mode: int):
        return x * factor_of(mode)

    return lib.formula(scaled, name="scaled")


def with_default(mode):
    try:
        return FACTORS[mode]
    except KeyError:
        return 1


def also_memoised(mode):
    memo = {mode: 2}
    return memo[mode] * (mode in FACTORS)


@pytest.mark.parametrize(
    "factor_of",
    [
        lambda mode: mode in {1, 2},
        lambda mode: mode + 1 not in FACTORS,
        lambda mode: mode in SETTINGS.factors,
        lambda mode: mode in FACTORS.keys(),  # noqa: SIM118
        lambda mode: (mode, 0) in {(1, 0), (2, 0)},
        lambda mode: Key(mode) in {Key(1)},
        lambda mode: 0 in {mode, mode + 1},
        lambda mode: FACTORS.get(mode, 1),
        lambda mode: {1: 2.0}.get(mode, abs(-1) if FACTORS else 2),
        lambda mode: sum(FACTORS.get(mode, 1) for _ in range(100)),
        with_default,
        also_memoised,
    ],
)
def test_a_search_among_numbers_is_refused_at_its_line(factor_of):
    with pytest.raises(TypeError, match=r"test_lookups\.py:\d+: .* in a set or a dict"):
        define(factor_of)


def test_a_traced_key_that_is_missing_is_a_type_error():
    with pytest.raises(TypeError, match="in a set or a dict") as caught:
        define(lambda mode: SETTINGS.factors[mode])
    assert "SETTINGS.factors[mode]" in str(caught.traceback[-1].statement)
    with pytest.raises(KeyError):
        define(lambda mode: FACTORS[3])


def asking(mode):
    memo = {0: 0}
    if (mode, 1) not in memo:
        memo[mode, 1] = 2 * mode
    return memo[mode, 1]


def getting_and_clearing(mode):
    state = types.SimpleNamespace(memo={})
    if state.memo.get(mode) is None:
        state.memo[mode] = 2 * mode
    return state.memo.pop(mode)


def trying(mode):
    memo = {0: 0}
    try:
        return memo[mode]
    except KeyError:
        return memo.setdefault(mode, 2 * mode)


def cached(mode):
    twice = functools.lru_cache(maxsize=1)(lambda k: 2 * k)
    result = {}.get("absent", twice(mode)) + twice(0)
    twice.cache_clear()
    return result


def counting(mode):
    counts = collections.defaultdict(int)
    counts[mode] += 2
    return sum(count * value for value, count in counts.items())


def by_name_or_value(mode):
    presets = {"fast": 1}
    return 2 * presets.get(mode, mode)


@pytest.mark.parametrize(
    "factor_of",
    [
        asking,
        getting_and_clearing,
        trying,
        cached,
        counting,
        by_name_or_value,
        lambda mode: sum(weight * value for value, weight in {mode: 2}.items()),
    ],
)
def test_traced_values_are_the_keys_of_memos(factor_of):
    assert define(factor_of)(torch.ones(()), 3) == 6
