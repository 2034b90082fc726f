"""Gives the sizes of a record as few names as its calls allow.

Each axis of an input starts with a name of its own. Where a replay needs two sizes to be equal, one
name is defined by the others, and the replay runs again. Where it asks a question, the answer is
that for this record, and the question becomes a guard that later records must pass.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._formula.sizes import Int, quotient
from .._formula.values import Value, known, operate, term

_NAME = re.compile(r"\b[a-z]\d+\b")
_FUNCTIONS = {
    "__builtins__": {},
    "maximum": max,
    "minimum": min,
    "abs": abs,
}


def names_in(text: str) -> list[str]:
    return _NAME.findall(text)


def fits_a_shape_string(text: str) -> bool:
    return re.fullmatch(r"[\d\s+\-*/()]*", _NAME.sub("", text)) is not None


def evaluated(code: Any, values: Mapping[str, Any]) -> Any:
    """The code is arithmetic that this module wrote."""
    try:
        return eval(code, _FUNCTIONS, values)
    except (NameError, SyntaxError):
        raise ValueError("a size is computed from more than sizes") from None


def traced(text: str, values: Mapping[str, Any]) -> Int:
    """The text as a size of the formula."""

    def of(node: Any) -> Int:
        if isinstance(node, ast.BinOp):
            left, right = of(node.left), of(node.right)
            if isinstance(node.op, ast.FloorDiv):
                return quotient(left, right)
            return known(
                {ast.Add: left + right, ast.Sub: left - right, ast.Mult: left * right}[
                    type(node.op)
                ]
            )
        return values[node.id] if isinstance(node, ast.Name) else node.value

    return of(ast.parse(text, mode="eval").body)


def text_of(size: Int) -> str:
    *shared, text = str(size).split("\n")
    for line in reversed(shared):
        name, _, meaning = line.partition(" = ")
        text = re.sub(rf"\b{name}\b", f"({meaning})", text)
    return re.sub(r"(^|\()-", r"\g<1>0 - ", text)


@dataclass
class Solution:
    """What the replays of one record have found out."""

    values: dict[str, Any]  # of every name, in this record
    attributes: set[str]  # the names that no loop's length uses
    definitions: dict[str, str] = field(default_factory=dict)  # by names that have none
    quotients: dict[str, str] = field(default_factory=dict)  # how to compute the names it added
    changes: int = 0

    def expanded(self, text: str) -> str:
        own = lambda name: (
            f"({self.definitions[name[0]]})" if name[0] in self.definitions else name[0]
        )
        return _NAME.sub(own, text)

    def make_sizes(self, text: str) -> bool:
        """Whether all its names can be sizes, which they then are."""
        names = self.attributes.intersection(names_in(text))
        if not all(0 <= self.values[name] < 2**31 for name in names):
            return False
        self.attributes -= names
        self.changes += len(names)
        return True

    def define(self, name: str, text: str) -> bool:
        text = self.expanded(text)
        if name in self.definitions or name in names_in(text) or not fits_a_shape_string(text):
            return False
        if not self.make_sizes(text):
            return False
        self.definitions[name] = text
        self.definitions = {key: self.expanded(own) for key, own in self.definitions.items()}
        self.changes += 1
        return True

    def add_quotient(self, text: str) -> str:
        name = f"q{len(self.quotients)}"
        self.quotients[name], self.values[name] = text, evaluated(text, self.values)
        return name


class Oracle:
    """Answers the table's questions about sizes in one replay."""

    def __init__(self, solution: Solution, names: Mapping[str, Value]) -> None:
        self._solution, self._names = solution, names
        self.guards: dict[str, None] = {}
        self._by_value: dict[int, list[Value]] = {}
        self._settled: dict[int, Int] = {}

    def value(self, size: Int) -> int:
        return size if isinstance(size, int) else evaluated(text_of(size), self._solution.values)  # type: ignore[no-any-return]

    def _holds(self, a: Int, relation: str, b: Int) -> bool:
        question = f"{text_of(a)} {relation} {text_of(b)}"
        answer: bool = evaluated(question, self._solution.values)
        self.guards[question if answer else f"not {question}"] = None
        return answer

    def is_less(self, a: Int, b: Int) -> bool:
        return self._holds(a, "<", b)

    def is_equal(self, a: Int, b: Int) -> bool:
        return self._holds(a, "==", b)

    def settled(self, size: Int) -> Int:
        """As the length of an axis: 0 and 1 are fixed, and equal expressions are one."""
        if isinstance(size, int):
            return size
        key = term(size).id
        if key not in self._settled:
            value = self.value(size)
            if self.is_less(size, 2):
                self.is_equal(size, value)
                self._settled[key] = value
            else:
                self._solution.make_sizes(text_of(size))
                alike = self._by_value.setdefault(value, [])
                same = (
                    other for other in alike if known(operate("same_size", other, size)) is True
                )
                self._settled[key] = next(same, size)
                alike.append(size)
        return self._settled[key]

    def fixed(self, size: Int) -> int:
        value = self.value(size)
        self.is_equal(size, value)
        if _NAME.fullmatch(text := text_of(size)):
            self._solution.define(text, str(value))
        return value

    def equate(self, a: Int, b: Int) -> None:
        if not self.is_equal(a, b):
            raise ValueError(f"the sizes {self.value(a)} and {self.value(b)} differ")
        gap = known(a - b)
        text = text_of(gap)
        if isinstance(gap, int) or not self._solution.definitions.keys().isdisjoint(names_in(text)):
            return  # the next replay will see it in the new names
        # The names of inputs are defined last, and the earliest of those stay.
        names = sorted({*names_in(text)}, key=lambda name: (name[0] == "s", -int(name[1:])))
        if not any(self._solve(gap, text, name) for name in names):
            any(self._factor(text, name) for name in names)

    def _solve(self, gap: Value, text: str, name: str) -> bool:
        values = self._solution.values
        slope = evaluated(text, {**values, name: values[name] + 1})
        rest = known(gap - slope * self._names[name])
        if slope == 0 or name in names_in(text_of(rest)):
            return False
        solved = quotient(-rest if slope > 0 else rest, abs(slope))
        is_exact = known(operate("same_size", solved * slope, -rest)) is True
        return is_exact and self._solution.define(name, text_of(solved))

    def _factor(self, text: str, name: str) -> bool:
        """For `n - 12 * (n // 12)`, n is 12 times a new name."""
        values = self._solution.values
        operations = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.BinOp)]
        for divisor in (ast.unparse(n.right) for n in operations if isinstance(n.op, ast.FloorDiv)):
            factor = evaluated(divisor, values)
            if name in names_in(divisor) or factor < 1 or values[name] % factor:
                continue
            if all(evaluated(text, {**values, name: factor * k}) == 0 for k in (2, 3, 5, 7)):
                part = self._solution.add_quotient(f"{name} // ({divisor})")
                return self._solution.define(name, f"({divisor}) * {part}")
        return False
