"""`lib.pystencils_kernel`: the C that pystencils has generated, as a hand-written kernel."""

import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sympy
from pystencils.include import get_pystencils_include_path

from .._build import render
from .._kernels.handwritten.arguments import element_type
from .assignments import by_name, dtype_name, identifier, python_type


@dataclass(frozen=True)
class Wrapping:
    code: str
    include_path: str
    shapes: str
    signature: inspect.Signature
    mutates: list[str]


def _names(fields: Iterable[Any] | Any, known: list[str], keyword: str) -> list[str]:
    listed = fields if isinstance(fields, list | tuple | set) else [fields]
    names = sorted(str(getattr(field, "name", field)) for field in listed)
    if unknown := {*names} - {*known}:
        raise ValueError(
            f"{keyword}= names {unknown.pop()!r}, but the fields are {', '.join(known)}"
        )
    return names


def _is_fixed(size: Any) -> bool:
    return bool(sympy.S(size).is_Integer)


def _shape(field: Any, dtype: str) -> str:
    # The loops run over one field's sizes, so all must have the same.
    grid = [size if _is_fixed(size) else f"size_{k}" for k, size in enumerate(field.spatial_shape)]
    if not all(map(_is_fixed, field.index_shape)):
        raise ValueError(f"the index dimensions of the field {field.name} need fixed sizes")
    return f"{dtype}[{', '.join(map(str, [*grid, *field.index_shape]))}]"


def _is_read(pointer: str, body: str) -> bool:
    """Whether the C names it anywhere but as the target of a store."""
    stores = re.findall(
        rf"^\s*(?:{pointer}\[[^=]*\] = |\w*store\w*\([^,]*\b{pointer}\b)", body, re.M
    )
    return len(re.findall(rf"\b{pointer}\b", body)) > len(stores)


def wrap(name: str, kernel: Any, outputs: Any, mutates: Any) -> Wrapping:
    kernel = getattr(kernel, "kernel", kernel)  # of a compiled one
    if not hasattr(kernel, "get_c_code") or not kernel.target.is_cpu():
        raise TypeError(f"expected a CPU kernel from pystencils.create_kernel, but got {kernel!r}")
    fields = {field.name: field for field in by_name(kernel.get_fields())}
    for field in fields.values():
        if getattr(getattr(field, "field_type", None), "name", None) != "GENERIC":
            raise ValueError(f"{field.name} is not a plain field, as pystencils.fields makes")
    made, mutated = _names(outputs, [*fields], "outputs"), _names(mutates, [*fields], "mutates")
    inputs = [field for field in fields if field not in made]

    text = kernel.get_c_code()
    body = text[text.index("{") :]
    dtypes: dict[str, str] = {}
    values: list[dict[str, str]] = []
    scalars = []
    for parameter in kernel.parameters:
        role: Any = next(iter(parameter.properties), None)
        kind = type(role).__name__
        if kind == "FieldBasePtr":
            dtypes[role.field.name] = dtype_name(parameter.dtype.base_type)
            if role.field.name in made and _is_read(parameter.name, body):
                raise ValueError(
                    f"the kernel reads {role.field.name}, but an output starts as zeros: "
                    "list it in mutates="
                )
        if kind in ("FieldBasePtr", "FieldShape", "FieldStride"):
            reader = {"FieldBasePtr": "data", "FieldShape": "size", "FieldStride": "stride"}[kind]
            call = f"{reader}({getattr(role, 'coordinate', '')})"
            values.append({"name": parameter.name, "field": role.field.name, "call": call})
        else:
            scalars.append(parameter)
    scalars = by_name(scalars)

    def view(field: str) -> dict[str, Any]:
        strides = enumerate(fields[field].strides)
        return {
            "name": field,
            "type": "const " * (field not in made + mutated) + element_type(dtypes[field]),
            "rank": len(fields[field].shape),
            "fixed_strides": [(axis, stride) for axis, stride in strides if _is_fixed(stride)],
        }

    code = render(
        "pystencils_kernel.cpp.jinja",
        function=name,
        headers=sorted(kernel.required_headers),
        inputs=[*map(view, inputs)],
        scalars=[{"name": s.name, "type": element_type(dtype_name(s.dtype))} for s in scalars],
        outputs=[*map(view, made)],
        values=values,
        body=body,
    )
    kind_of_parameter = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(identifier(field), kind_of_parameter) for field in inputs]
    parameters += [
        inspect.Parameter(
            identifier(s.name), kind_of_parameter, annotation=python_type(dtype_name(s.dtype))
        )
        for s in scalars
    ]
    given, returned = (
        ", ".join(_shape(fields[f], dtypes[f]) for f in side) for side in (inputs, made)
    )
    return Wrapping(
        code,
        get_pystencils_include_path(),
        f"{given} -> {returned}",
        inspect.Signature(parameters),
        [*map(identifier, mutated)],
    )
