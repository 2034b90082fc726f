"""Formulas from SymPy expressions and pystencils assignments."""

from collections.abc import Mapping
from typing import Any


def from_sympy(expression: Any, values: Mapping[Any, Any]) -> Any:
    """A SymPy expression with `values` for its symbols. A list or a matrix gives a flat tuple."""
    from .expressions import convert  # importing SymPy takes a noticeable time

    return convert(expression, values)
