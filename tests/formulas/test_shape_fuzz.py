"""Random shape strings: valid ones against Python's arithmetic, damaged ones for clean errors."""

import random

import pytest
import torch

import torch_ops as to

lib = to.Library("shape_fuzz")
TOKENS = [
    *"[[]],,()+-*/ \t\n\0.>_nmkT09é\\\"'{}%", "//", "...", "->", "[]", "saved", "int64", "bool",
    "float16", "complex64", "9223372036854775807", "9223372036854775808", "(" * 40, "n, " * 20,
    "[n], " * 70, "\U0001f600",
]  # fmt: skip
rounds = pytest.mark.parametrize("scale", [1, pytest.param(50, marks=pytest.mark.slow)])


def expression(draw, depth):
    if depth == 0 or draw.random() < 0.2:
        return draw.choice(["n", "m", "k", "0", "1", "2", "7", "3037000500"])
    a, b = expression(draw, depth - 1), expression(draw, depth - 1)
    sign = draw.choice(["+", "+", "-", "*", "*", "//"]).center(draw.randint(1, 4))
    return draw.choice([f"{a}{sign}{b}", f"({a}){sign}{b}", f"{a}{sign}({b})", f"{a}{sign}-{b}"])


class Int64(int):
    """Python's arithmetic, raising where a step leaves 64 bits."""

    def __new__(cls, number):
        if not -(2**63) <= number < 2**63:
            raise OverflowError
        return super().__new__(cls, number)


for method in ("__add__", "__sub__", "__mul__", "__floordiv__", "__neg__"):
    setattr(Int64, method, lambda *operands, name=method: Int64(getattr(int, name)(*operands)))


def size_of(text, values):
    """The size that `text` gives, or None if it gives none."""
    for number in ("3037000500", "0", "1", "2", "7"):
        name = "c" + "abcdefghij"[len(values)]
        text, values = text.replace(number, name), values | {name: int(number)}
    try:
        size = eval(text, {name: Int64(value) for name, value in values.items()})
    except (OverflowError, ZeroDivisionError):
        return None
    return size if size >= 0 else None


@rounds
def test_sizes_follow_pythons_arithmetic(scale):
    def sized(x, k: int):
        return lambda i: True

    draw = random.Random(0)
    for _ in range(300 * scale):
        text = expression(draw, draw.randint(1, 4))
        op = lib.formula(f"[n, m] -> bool[{text}]")(sized)
        for _ in range(3):
            n, m, k = draw.randint(0, 9), draw.choice([1, 5, 2**31]), draw.randint(-3, 5)
            x, expected = torch.empty(n, m, device="meta"), size_of(text, {"n": n, "m": m, "k": k})
            if expected is None:
                with pytest.raises(RuntimeError, match="shape_fuzz::sized"):
                    op(x, k)
            else:
                assert op(x, k).shape == (expected,), (text, n, m, k)


def damaged(draw):
    text = draw.choice(
        [
            f"[..., n, m], T[{expression(draw, 2)}] -> T[..., {expression(draw, 2)}]",
            f"int64[n], [m, 3] -> [{expression(draw, 3)}, m]",
            "[], [] -> []",
        ]
    )
    for _ in range(draw.choice([1, 1, 2, 5, 30])):
        start = draw.randint(0, len(text))
        insert = draw.choice([draw.choice(TOKENS), "", text[draw.randint(0, start) : start]])
        text = text[:start] + insert + text[start + draw.choice([0, 0, 1, 3]) :]
    return text[:2000]


@rounds
def test_a_damaged_string_defines_an_operator_or_raises_cleanly(scale):
    def fuzzed(x, y, k: int):
        return lambda *indices: False

    draw, outcomes = random.Random(1), {"defined": 0, "located": 0, "refused": 0}
    for _ in range(5000 * scale):
        text = damaged(draw)
        try:
            op = lib.formula(text)(fuzzed)
        except ValueError as error:
            lines = str(error).split("\n")
            located = "bad shape string" in lines[0]
            assert not located or (lines[2].strip() == "^" and len(lines[2]) <= len(text) + 3), text
            outcomes["located" if located else "refused"] += 1
        else:
            assert "shape_fuzz::fuzzed" in str(op), text
            outcomes["defined"] += 1
    assert min(outcomes.values()) > 50 * scale, outcomes


@pytest.mark.parametrize(
    "text",
    ["(" * 10**6, "(" * 33 + "n" + ")" * 33, "n," * 10**5],
    ids=["unclosed", "33 brackets", "many axes"],
)
def test_a_huge_string_stops_at_a_limit(text):
    with pytest.raises(ValueError, match="the limit is"):
        lib.formula(f"[n] -> [{text}]")(by_index)


def by_index(x):
    return lambda i: i


@pytest.mark.parametrize(
    "text, size",
    [("(" * 32 + "n" + ")" * 32, 3), ("-" * 10**5 + "n", 3), ("n+" * 10**5 + "1", 300_001)],
    ids=["32 brackets", "many signs", "many terms"],
)
def test_a_long_expression_needs_no_deep_stack(text, size):
    op = lib.formula(f"[n] -> [{text}]")(by_index)
    assert op(torch.empty(3, device="meta")).shape == (size,)
