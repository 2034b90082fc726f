"""`to.backward_assignments`: the gradient of pystencils assignments, in pystencils' own terms."""

from typing import Any

import pystencils
import sympy

from .assignments import COUNTER, Access, access_of, equations_of


def _accesses(expression: Any) -> list[Any]:
    return sorted(expression.atoms(pystencils.Field.Access), key=str)


def _is_real(field: Any) -> bool:
    return not any(kind in str(field.dtype) for kind in ("int", "bool", "index"))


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


def _derivative(value: Any, read: Any) -> Any:
    # SymPy takes a field's element for a complex number, whose Abs has no plain derivative.
    reals = {symbol: sympy.Dummy(real=True) for symbol in value.atoms(sympy.Symbol)}
    slope = value.xreplace(reals).diff(reals[read])
    if slope.has(sympy.Derivative):
        raise ValueError(f"SymPy cannot differentiate {value} by {read}")
    slope = slope.replace(
        lambda part: isinstance(part, sympy.Heaviside | sympy.sign),
        lambda part: part.rewrite(sympy.Piecewise),
    )
    return slope.xreplace({real: symbol for symbol, real in reals.items()})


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
    terms: dict[Any, list[Any]] = {}
    for write, value in _inlined_writes(assignments).items():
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
            gradient = _gradient_field("grad", field, tuple(field.index_shape), field.name)
            place = gradient.center(*read.index)
            terms.setdefault(place, []).append(_moved(term, [-offset for offset in read.offsets]))
    sums = [
        pystencils.Assignment(place, sympy.Add(*terms[place])) for place in sorted(terms, key=str)
    ]
    return pystencils.simp.sympy_cse(pystencils.AssignmentCollection(sums))
