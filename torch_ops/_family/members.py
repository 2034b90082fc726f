"""Traces a recipe for one choice."""

import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._core.loader import _C
from .._formula.context import Findings, Retrace, Setting, Table
from .._formula.tracing import trace
from .recipe import Choice, Recipe


@dataclass(frozen=True)
class Traced:
    python: inspect.Signature
    signature: _C.Signature
    program: _C.TracedProgram
    setting: Setting
    findings: Findings

    @property
    def digest(self) -> str:
        """Of all that tells one member from another."""
        signature = self.signature
        text = f"{signature.schema()}\n{signature.shapes}\n{self.program.transcript}"
        return _C.digest(text.encode())[:8]


def traced(recipe: Recipe, choice: Choice, make_table: Callable[[], Table]) -> Traced:
    """The function runs once, and once more for each thing that only running it reveals."""
    findings = Findings()
    while True:
        python, signature, setting = recipe.declared(choice, findings)
        signature.check_suits_formula()
        with suppress(Retrace):
            program = trace(
                recipe.function, signature, recipe.boundary, make_table(), setting, findings
            )
            return Traced(python, signature, program, setting, findings)


def undisturbed(function: Callable[..., Any], *args: Any) -> Any:
    """Runs it in a new thread, which has none of the caller's modes, transforms or compilers."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()
