"""`lib.assignments`: a formula from pystencils assignments."""

import inspect
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import sympy

from .._core.origin import users_frame
from .._formula import language as to
from .._formula.values import Value, operate
from .assignments import (
    COUNTER,
    Access,
    Field,
    access_of,
    by_name,
    dtype_name,
    equations_of,
    identifier,
    leaves,
    python_type,
)
from .expressions import Conversion, Converter


def _truncated_quotient(a: Any, b: Any) -> Value:
    return to.sign(a) * to.sign(b) * (to.abs(a) // to.abs(b))


_FUNCTIONS: dict[str, Conversion] = {
    "AutoCast": lambda value: value,  # to its context's type, as our arithmetic does by itself
    "fast_division": lambda a, b: operate("div", a, b),
    "fast_sqrt": to.sqrt,
    "fast_inv_sqrt": to.rsqrt,
    "bitwise_and": lambda a, b: operate("bitwise_and", a, b),
    "bitwise_or": lambda a, b: operate("bitwise_or", a, b),
    "bitwise_xor": lambda a, b: operate("bitwise_xor", a, b),
    "bit_shift_left": lambda a, bits: a * 2**bits,
    "bit_shift_right": lambda a, bits: a // 2**bits,
    "int_div": _truncated_quotient,
    "int_rem": lambda a, b: a - b * _truncated_quotient(a, b),
    "ConditionalFieldAccess": lambda value, outside, other=0: to.where(outside, other, value),
}


def _cast(value: Any, dtype: str) -> Value:
    return operate({bool: "bool", int: "long", float: "float"}[python_type(dtype)], value)


class _Kernel:
    """What the assignments read and write."""

    def __init__(self, assignments: Any, tensors: Iterable[Any]) -> None:
        self.equations = list(equations_of(assignments))
        assigned: dict[Any, None] = {}
        free: list[Any] = []
        for left, right in self.equations:
            free += [leaf for leaf in leaves(right) if leaf not in assigned]
            assigned[left] = None
        for symbol in free:
            if symbol in assigned and not isinstance(symbol, Access):
                raise ValueError(f"{symbol} is used before it is assigned: reorder the assignments")
        self.writes = [left for left in assigned if isinstance(left, Access)]
        if not self.writes:
            raise ValueError("the assignments write no field, so the operator would have no output")
        self.inputs = by_name(leaf.field for leaf in free if isinstance(leaf, Access))
        self.outputs = by_name(write.field for write in self.writes)
        self.fields = by_name(self.inputs + self.outputs)
        self.grid = self._common_grid()
        if None in self.grid and not self.inputs:
            raise ValueError("the assignments read no field, so their fields need a fixed shape")
        self.size_axes = {size: axis for f in self.fields for axis, size in enumerate(f.grid)}
        self.attributes = by_name(
            leaf
            for leaf in free
            if not isinstance(leaf, Access)
            and leaf not in self.size_axes
            and not COUNTER.fullmatch(leaf.name)
        )
        listed = [tensors] if isinstance(tensors, (str, sympy.Symbol)) else tensors
        self.tensors = {str(getattr(symbol, "name", symbol)) for symbol in listed}
        if unknown := self.tensors - {symbol.name for symbol in self.attributes}:
            names = ", ".join(symbol.name for symbol in self.attributes) or "none"
            raise ValueError(f"tensors= names {unknown.pop()!r}, but the free symbols are {names}")
        self._check_writes()
        self._warn_of_sweeps([leaf for leaf in free if isinstance(leaf, Access)])

    def _warn_of_sweeps(self, reads: list[Access]) -> None:
        for read, write in itertools.product(reads, self.writes):
            is_fixed = all(index.is_Integer for index in read.component)
            may_meet = read.field == write.field and (
                read.component == write.component or not is_fixed
            )
            if may_meet and read.offsets != write.offsets:
                frame = users_frame()
                warnings.warn_explicit(
                    f"{read.field.name} is written, and read at a neighbour. pystencils would "
                    "sweep in place, as Gauss-Seidel does, but this operator reads only the old "
                    "values, as Jacobi does. If that is meant, write to another field",
                    UserWarning,
                    frame.f_code.co_filename,
                    frame.f_lineno,
                )
                return

    def margin(self, field: Field) -> int:
        """How much longer than the common grid the field is, along each axis."""
        has_cells = any(other.placement == "CELLS" for other in self.fields)
        return int(has_cells and field.placement == "VERTICES")

    def _common_grid(self) -> list[int | None]:
        if len({len(field.grid) for field in self.fields}) > 1:
            ranks = ", ".join(f"{field.name} has {len(field.grid)}" for field in self.fields)
            raise ValueError(f"all fields need the same number of spatial dimensions, but {ranks}")
        if len({field.placement for field in self.fields}) > 2:
            loose = next(field.name for field in self.fields if not field.placement)
            raise ValueError(
                f"some fields are on cells and some on vertices, so {loose} must be too"
            )
        grid = []
        for sizes in zip(*(field.grid for field in self.fields)):
            fixed = {
                int(size) - self.margin(field)
                for size, field in zip(sizes, self.fields)
                if size is not None and sympy.S(size).is_Integer
            }
            if len(fixed) > 1:
                shapes = ", ".join(f"{field.name} has {field.grid}" for field in self.fields)
                raise ValueError(f"all fields need the same spatial shape, but {shapes}")
            grid.append(fixed.pop() if fixed else None)
        return grid

    def _check_writes(self) -> None:
        places = set()
        for write in self.writes:
            if not all(index.is_Integer for index in (*write.offsets, *write.component)):
                raise ValueError(f"writes to {write.field.name} need constant offsets and indices")
            if (write.field, write.component) in places:
                raise ValueError(f"{write.field.name} is written at two offsets, which collide")
            places.add((write.field, write.component))

    def signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(identifier(field.name), kind) for field in self.inputs]
        for symbol in self.attributes:
            dtype = dtype_name(getattr(symbol, "dtype", None))
            annotation = int if symbol.is_integer and not dtype else python_type(dtype)
            if symbol.name in self.tensors:
                annotation = inspect.Parameter.empty
            parameters.append(
                inspect.Parameter(identifier(symbol.name), kind, annotation=annotation)
            )
        return inspect.Signature(parameters)  # raises ValueError for two of one name

    def shapes(self) -> str:
        stem = "n"
        while any(name.startswith(stem) for name in self.signature().parameters):
            stem += "_"
        grid = [f"{stem}{axis}" if size is None else size for axis, size in enumerate(self.grid)]
        batch = ["..."] if self.inputs else []

        def shape(field: Field) -> str:
            sizes = [f"{size} + 1" for size in grid] if self.margin(field) else grid
            return f"{field.dtype}[{', '.join(map(str, [*batch, *sizes, *field.components]))}]"

        inputs, outputs = [*map(shape, self.inputs)], [*map(shape, self.outputs)]
        inputs += [f"[{''.join(batch)}]"] * len(self.tensors)
        return f"{', '.join(inputs)} -> {', '.join(outputs)}"


class _Cell(Converter):
    """The assignments, run in order at one point of the grid."""

    def __init__(self, formula: "_Formula", point: tuple[Value, ...]) -> None:
        super().__init__(formula.symbols)
        self.tensors, self.point = formula.tensors, point
        self.written: dict[Access, Any] = {}
        symbols = dict(formula.symbols)
        for left, right in formula.kernel.equations:
            value = self(right)
            if isinstance(left, Access):
                self.written[left] = _cast(value, left.field.dtype)
            else:
                typed = hasattr(left, "dtype")
                symbols[left] = _cast(value, dtype_name(left.dtype)) if typed else value
            self.known = dict(symbols)

    def convert(self, expression: Any) -> Any:
        name = type(expression).__name__
        if access := access_of(expression):
            return self.written[access] if access in self.written else self.read(access)
        if isinstance(expression, sympy.Symbol) and (match := COUNTER.fullmatch(expression.name)):
            if int(match[1]) >= len(self.point):
                raise ValueError(f"{expression} counts along an axis that the fields do not have")
            return self.point[int(match[1])]
        if name in ("TypeCast", "CastFunc", "BoolCast", "BooleanCastFunc"):
            return _cast(self(expression.args[0]), dtype_name(expression.dtype))
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(self, expression.args))
        return super().convert(expression)

    def read(self, access: Access) -> Value:
        cell = [index + self(offset) for index, offset in zip(self.point, access.offsets)]
        return self.tensors[access.field][(*cell, *map(self, access.component))]


class _Formula:
    """The assignments as a formula."""

    def __init__(self, kernel: _Kernel, arguments: tuple[Any, ...], boundary: Any) -> None:
        self.kernel, self.boundary = kernel, boundary
        self.tensors = dict(zip(kernel.inputs, arguments))
        self.grid: Any = arguments[0].shape[: len(kernel.grid)] if kernel.inputs else kernel.grid
        if kernel.inputs and kernel.margin(kernel.inputs[0]):
            self.grid = tuple(size - 1 for size in arguments[0].shape[: len(kernel.grid)])
        self.symbols = dict(zip(kernel.attributes, arguments[len(kernel.inputs) :]))
        for size, axis in kernel.size_axes.items():
            if isinstance(size, sympy.Symbol):
                self.symbols[size] = self.grid[axis]

    def moved(self, write: Access, point: tuple[Value, ...]) -> Value:
        """What a write at an offset leaves at `point`."""
        rule = _rule_for(self.boundary, write.field, len(self.grid))
        grid = (
            tuple(size + 1 for size in self.grid) if self.kernel.margin(write.field) else self.grid
        )
        source = to.stage(grid, lambda *p: _Cell(self, p).written[write], rule)
        return source[tuple(index - int(offset) for index, offset in zip(point, write.offsets))]

    def element(self, field: Field, indices: tuple[Value, ...]) -> Any:
        point, component = indices[: len(self.grid)], indices[len(self.grid) :]
        written = _Cell(self, point).written
        writes = [write for write in self.kernel.writes if write.field == field]
        result = None
        if len(writes) < math.prod(field.components):
            kept = field in self.tensors
            result = self.tensors[field][indices] if kept else _cast(0, field.dtype)
        for write in reversed(writes):
            value = self.moved(write, point) if any(write.offsets) else written[write]
            chosen: Any = True
            for index, wanted in zip(component, write.component):
                chosen = chosen & (index == int(wanted))
            result = value if result is None else to.where(chosen, value, result)
        return result


def _rule_for(boundary: Any, field: Field, rank: int) -> Any:
    """The boundary of `field` on its first `rank` axes. Its index dimensions have none."""
    rule = boundary.get(field.name) if isinstance(boundary, Mapping) else boundary
    rules = tuple(rule) if isinstance(rule, (tuple, list)) else (rule,) * len(field.grid)
    if len(rules) != len(field.grid):
        raise ValueError(
            f"a tuple of boundaries has one for each spatial dimension, but {field.name} has "
            f"{len(field.grid)} and the tuple {len(rules)}"
        )
    return rules + (None,) * (rank - len(rules))


def define(
    library: Any, name: str, assignments: Any, boundary: Any, layout: Any, tensors: Iterable[Any]
) -> Any:
    kernel = _Kernel(assignments, tensors)
    names = [field.name for field in kernel.fields]
    for key in boundary if isinstance(boundary, Mapping) else ():
        if key not in names:
            raise ValueError(f"the keys of boundary= are fields ({', '.join(names)}), got {key!r}")

    def formula(*arguments: Any) -> tuple[Any, ...]:
        fields = _Formula(kernel, arguments, boundary)
        return tuple(lambda *at, f=field: fields.element(f, at) for field in kernel.outputs)

    formula.__signature__ = kernel.signature()  # type: ignore[attr-defined]
    rules = {
        identifier(f.name): _rule_for(boundary, f, len(f.grid) + len(f.components))
        for f in kernel.inputs
    }
    return library.formula(kernel.shapes(), boundary=rules, name=name, layout=layout)(formula)
