"""`to.backward_assignments`: the gradient of pystencils assignments, in pystencils' own terms."""

import itertools
from typing import Any

import pystencils
import sympy

from .assignments import COUNTER, Access, access_of, by_name, dtype_name, equations_of, python_type


def _accesses(expression: Any) -> list[Any]:
    return sorted(expression.atoms(pystencils.Field.Access), key=str)


def _is_real(typed: Any) -> bool:
    return python_type(dtype_name(typed.dtype)) is float


def _check(access: Access) -> None:
    if not all(index.is_Integer for index in (*access.offsets, *access.component)):
        raise ValueError(f"{access.field.name} needs constant offsets and indices for a backward")


def _inlined_writes(assignments: Any) -> dict[Access, Any]:
    """The value of each place that is written, in terms of what the fields held before."""
    values: dict[Any, Any] = {}
    for left, right in equations_of(assignments):
        if hasattr(left, "dtype") and not _is_real(left):
            right = pystencils.tcast(right, left.dtype)
        known = {part: values.get(access_of(part) or part) for part in right.atoms(sympy.Symbol)}
        values[left] = right.xreplace({k: v for k, v in known.items() if v is not None})
    return {left: value for left, value in values.items() if isinstance(left, Access)}


def _is_cast(part: Any) -> bool:
    return isinstance(part, pystencils.tcast)


def _derivative(value: Any, read: Any) -> Any:
    def without_cast(cast: Any) -> Any:
        if cast.dtype != read.field.dtype:
            raise ValueError(f"a backward as assignments has one dtype, but there is {cast}")
        return cast.args[0]

    def is_constant(part: Any) -> bool:
        if _is_cast(part):
            return not _is_real(part) or not part.has(read)
        return isinstance(part, sympy.floor | sympy.ceiling | sympy.sign)

    # SymPy takes a field's element for a complex number, whose Abs has no plain derivative.
    parts = {*value.atoms(sympy.Symbol), *filter(is_constant, sympy.preorder_traversal(value))}
    reals = {part: sympy.Dummy(real=True) for part in sorted(parts, key=str)}
    original = {real: part for part, real in reals.items()}
    plain = value.xreplace(reals).replace(_is_cast, without_cast)
    slope = plain.diff(reals[read])
    if slope.has(sympy.Derivative):
        raise ValueError(f"SymPy cannot differentiate {value} by {read}")
    # pystencils knows none of these.
    slope = slope.xreplace(original).replace(
        lambda part: isinstance(part, sympy.Heaviside | sympy.sign),
        lambda part: part.rewrite(sympy.Piecewise, deep=False),
    )
    return slope.replace(lambda part: isinstance(part, sympy.ITE), sympy.to_nnf)


def _components(field: Any) -> list[Any]:
    return [field.center(*index) for index in itertools.product(*map(range, field.index_shape))]


def _with_kept_components(writes: dict[Access, Any], fields: list[Any]) -> dict[Any, Any]:
    """A field that is read and partly written keeps its other components."""
    written = {(write.field.name, write.component) for write in writes}
    updated = [field for field in fields if any(name == field.name for name, _ in written)]
    kept = {
        access_of(place): place
        for field in updated
        for place in _components(field)
        if (field.name, place.index) not in written
    }
    return {**writes, **kept}


def _moved(expression: Any, shift: list[Any]) -> Any:
    """`expression` as the cell that is `shift` away computes it."""
    moved = {access: access.get_shifted(*shift) for access in _accesses(expression)}
    for symbol in expression.atoms(sympy.Symbol):
        if counter := COUNTER.fullmatch(symbol.name):
            moved[symbol] = symbol + shift[int(counter[1])]
    return expression.xreplace(moved)


def _gradient_field(prefix: str, like: Any, components: tuple[int, ...], name: str) -> Any:
    return pystencils.Field.create_generic(
        f"{prefix}_{name}", like.spatial_dimensions, like.dtype, index_shape=components or None
    )


def backward_assignments(assignments: Any) -> Any:
    writes = _inlined_writes(assignments)
    fields = by_name(read.field for value in writes.values() for read in _accesses(value))
    gradients = {
        field: _gradient_field("grad", field, tuple(field.index_shape), field.name)
        for field in fields
        if _is_real(field)
    }
    terms: dict[Any, list[Any]] = {
        place: [] for field in gradients.values() for place in _components(field)
    }
    for write, value in _with_kept_components(writes, fields).items():
        _check(write)
        if any(
            type(part).__name__ == "TensorFieldAccess" for part in sympy.preorder_traversal(value)
        ):
            raise ValueError("a backward as assignments needs fields from pystencils.fields")
        if write.field.dtype and "float" not in write.field.dtype:
            continue
        for read in (access for access in _accesses(value) if _is_real(access.field)):
            field = read.field
            _check(access_of(read) or write)
            seed = _gradient_field("grad_out", field, write.field.components, write.field.name)
            term = _derivative(value, read) * seed[write.offsets](*write.component)
            terms[gradients[field].center(*read.index)].append(
                _moved(term, [-offset for offset in read.offsets])
            )
    sums = [
        pystencils.Assignment(place, sympy.Add(*terms[place])) for place in sorted(terms, key=str)
    ]
    return pystencils.simp.sympy_cse(pystencils.AssignmentCollection(sums))
