"""Formulas from SymPy expressions and pystencils assignments."""

from collections.abc import Mapping
from typing import Any


def from_sympy(expression: Any, values: Mapping[Any, Any]) -> Any:
    """A SymPy expression with `values` for its symbols. A list or a matrix gives a flat tuple."""
    from .expressions import convert  # importing SymPy takes a noticeable time

    return convert(expression, values)


def backward_assignments(assignments: Any) -> Any:
    """The gradient of pystencils assignments, as an `AssignmentCollection` for pystencils to build.

    It reads `grad_out_<name>` for each field written, and writes `grad_<name>` for each field read.
    """
    from . import adjoint

    return adjoint.backward_assignments(assignments)
