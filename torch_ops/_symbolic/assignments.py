"""Reads pystencils' assignments and fields.

Objects are told apart by their attributes and class names, which hold across releases of pystencils
while its modules move. So nothing here imports it.
"""

import enum
import keyword
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.codegen.ast import Assignment, AugmentedAssignment

from .flow_graphs import flatten, is_flow_graph

COUNTER = re.compile(r"ctr_(\d+)")
_ARITHMETIC = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
}


def dtype_name(dtype: Any) -> str:
    """PyTorch's name for a pystencils type; empty for the type that a kernel chooses."""
    if dtype is None:
        return ""
    if isinstance(dtype, enum.Enum):
        return "int64" if dtype.name == "INDEX_TYPE" else ""
    name = str(getattr(dtype, "numpy_dtype", None))
    if not re.fullmatch(r"bool|uint8|(int|float)\d+", name):
        raise ValueError(f"the pystencils type {dtype} is not supported")
    return name


def python_type(name: str) -> type:
    return bool if name == "bool" else int if "int" in name else float


@dataclass(frozen=True)
class Field:
    name: str
    dtype: str
    grid: tuple[Any, ...]  # numbers, symbols or None
    components: tuple[int, ...]
    placement: str = ""  # on a patch: "CELLS" or "VERTICES"


@dataclass(frozen=True)
class Access:
    field: Field
    offsets: tuple[Any, ...]
    component: tuple[Any, ...]


def access_of(expression: Any) -> Access | None:
    """`expression` as a read or write of a field, if it is one."""
    if not hasattr(expression, "field") or not hasattr(expression, "offsets"):
        return None
    field = expression.field
    kind = field.field_type.name if hasattr(field, "field_type") else type(field).__name__
    placement = ""
    if kind == "TensorField":
        grid, components = (None,) * field.spatial_rank, field.tensor_shape
        component = expression.indices
        if (on_patch := getattr(field, "grid", None)) is not None:
            placement, patch = on_patch.placement.name, on_patch.patch
            sizes = patch.num_cells if placement == "CELLS" else patch.num_vertices
            grid = tuple(size if size.is_Integer else None for size in sizes)
    elif kind == "GENERIC" and not expression.is_absolute_access:
        grid, components, component = field.spatial_shape, field.index_shape, expression.index
    else:
        what = "absolute accesses" if kind == "GENERIC" else f"fields of kind {kind}"
        raise ValueError(f"{what} are not supported, in {expression}")
    if not all(sympy.sympify(size).is_Integer for size in components):
        raise ValueError(f"the index dimensions of the field {field.name} need fixed sizes")
    return Access(
        Field(
            field.name, dtype_name(field.dtype), tuple(grid), tuple(map(int, components)), placement
        ),
        tuple(map(sympy.sympify, expression.offsets)),
        tuple(map(sympy.sympify, component)),
    )


def equations_of(assignments: Any) -> Iterator[tuple[Any, Any]]:
    """Each left side, as an access or a symbol, with its right side."""
    if isinstance(assignments, Mapping):
        pairs = [(left, sympy.sympify(right, strict=True)) for left, right in assignments.items()]
    elif isinstance(assignments, Assignment):
        pairs = [(assignments.lhs, assignments.rhs)]
    elif isinstance(assignments, AugmentedAssignment) and assignments.binop in _ARITHMETIC:
        left, right = assignments.args
        pairs = [(left, _ARITHMETIC[assignments.binop](left, right))]
    elif is_flow_graph(assignments):
        pairs = flatten(assignments)
    elif isinstance(assignments, (list, tuple)) or hasattr(assignments, "all_assignments"):
        for item in getattr(assignments, "all_assignments", assignments):
            yield from equations_of(item)
        return
    else:
        raise TypeError(
            f"{type(assignments).__name__} is not supported: expected pystencils assignments, "
            "a list or dict of them, an AssignmentCollection or a flow graph"
        )
    for left, right in pairs:
        if access_of(left) is None and not isinstance(left, sympy.Symbol):
            raise ValueError(f"only a field or a symbol can be assigned to, got {left}")
        yield access_of(left) or left, right


def leaves(expression: Any) -> Iterator[Any]:
    """The accesses and symbols that `expression` reads."""
    if access := access_of(expression):
        yield access
        parts = (*access.offsets, *access.component)
    elif isinstance(expression, sympy.Symbol):
        yield expression
        parts = ()
    else:
        parts = expression.args
    for part in parts:
        if isinstance(part, sympy.Basic):
            yield from leaves(part)


def identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name).strip("_") if not name.isidentifier() else name
    return f"{name}_" if keyword.iskeyword(name) else name if name.isidentifier() else f"x{name}"


def by_name(things: Any) -> list[Any]:
    return sorted(set(things), key=lambda thing: thing.name)
