"""The table's rows, by the function objects and the method names that lead to them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .axes import elementwise

Function = TypeVar("Function", bound=Callable[..., Any])

_MODULES = {
    "torch": torch,
    "F": torch.nn.functional,
    "special": torch.special,
    "linalg": torch.linalg,
}


@dataclass(frozen=True)
class Row:
    spelling: str
    family: str
    function: Callable[..., Any]
    needs_axes: bool  # so it means nothing in a formula with no shape string
    aliases: bool  # it gets its first argument itself, not a snapshot, and may return a view of it
    writes: bool  # it gets all its arguments themselves, in the caller's grad mode


ROWS: list[Row] = []
FUNCTIONS: dict[Any, tuple[Row, bool]] = {}  # with whether that spelling works in place
METHODS: dict[str, tuple[Row, bool]] = {}
PROPERTIES: dict[str, Row] = {}


def _enter(entry: Row) -> None:
    """`sum` is torch.sum and Tensor.sum, `.view` a method alone, and `F.relu` that function."""
    ROWS.append(entry)
    prefix, dot, name = entry.spelling.rpartition(".")
    for own, is_in_place in ((name, False), (f"{name}_", True)):
        if is_in_place and entry.aliases:
            continue
        if prefix or not dot:
            function = getattr(_MODULES[prefix or "torch"], own, None)
            if callable(function):
                FUNCTIONS[function] = entry, is_in_place
        member = None if prefix else getattr(torch.Tensor, own, None)
        if inspect.isdatadescriptor(member):
            PROPERTIES[own] = entry
            FUNCTIONS[member.__get__] = entry, False  # type: ignore[union-attr]
        elif member is not None:
            FUNCTIONS[member] = METHODS[own] = entry, is_in_place


class Family:
    """Its methods are decorators. They take the spellings, by default the function's name."""

    def __init__(self, title: str) -> None:
        self.title = title

    def row(
        self,
        spellings: str = "",
        *,
        needs_axes: bool = True,
        aliases: bool = False,
        writes: bool = False,
    ) -> Callable[[Function], Function]:
        def enter(function: Function) -> Function:
            for spelling in spellings.split() or [function.__name__]:
                _enter(Row(spelling, self.title, function, needs_axes, aliases, writes))
            return function

        return enter

    def view(self, spellings: str = "") -> Callable[[Function], Function]:
        return self.row(spellings, aliases=True)

    def anywhere(self, spellings: str = "") -> Callable[[Function], Function]:
        return self.row(spellings, needs_axes=False)

    def pointwise(self, spellings: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """For a function of single values, which then takes tensors and broadcasts them."""
        return lambda function: self.anywhere(spellings)(elementwise(function))
