"""Reads an operator's parameters and results from a Python function."""

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from .loader import _C

_EMPTY = inspect.Parameter.empty
_ITEMS = {torch.Tensor: "Tensor", float: "Float", int: "Int", bool: "Bool", str: "String"}
_SINGLES = {**_ITEMS, torch.dtype: "DType", torch.device: "Device"}
_LISTS = {item: f"{name}List" for item, name in _ITEMS.items()}


def inspect_function(
    function: Callable[..., Any], *, reads_annotations: bool = True
) -> inspect.Signature:
    try:
        signature = inspect.signature(function, eval_str=reads_annotations)
    except NameError as error:
        name = getattr(function, "__name__", function)
        raise TypeError(f"an annotation of {name} cannot be read: {error}") from None
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"every parameter needs a name of its own, but got {parameter}")
    return signature


def dtype_name(dtype: object) -> str:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"expected a dtype such as torch.float32, but got {dtype!r}")
    return str(dtype).removeprefix("torch.")


def _type_of(annotation: Any) -> str | None:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        kinds = {*arguments} - {type(None)}
        if torch.Tensor in kinds:
            kinds -= {int, float}  # a tensor parameter takes numbers anyway
        kind = _SINGLES.get(kinds.pop()) if len(kinds) == 1 else None
        return f"Optional{kind}" if kind and type(None) in arguments else kind
    if origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return _LISTS.get(arguments[0]) if arguments else None
    return "Tensor" if annotation is _EMPTY else _SINGLES.get(annotation)


def _parameter(parameter: inspect.Parameter, mutated: bool) -> _C.Parameter:
    kind, default = _type_of(parameter.annotation), parameter.default
    if kind == "Tensor" and default is None:
        kind = "OptionalTensor"
    if kind is None or (default is None and not kind.startswith("Optional")):
        raise TypeError(
            f"cannot serve the parameter `{parameter}`. Annotate it as Tensor, float, int, bool, "
            "str, a list of one of those, torch.dtype or torch.device. One that may be None "
            "says so, as in `float | None`, and is no list"
        )
    if "Tensor" in kind and not (default is _EMPTY or isinstance(default, int | float | None)):
        raise TypeError(
            f"'{parameter.name}' is a tensor, so its default is a number or None, but it is a "
            f"{type(default).__name__}. Annotate it if it is an attribute"
        )
    return _C.Parameter(parameter.name, kind, None if default is _EMPTY else default, mutated)


def _results(annotation: Any, mutates: bool) -> list[str]:
    if annotation is None or (annotation is _EMPTY and mutates):
        return []
    parts = typing.get_args(annotation)
    is_several = typing.get_origin(annotation) is tuple and ... not in parts
    kinds = [_type_of(part) for part in (parts if is_several else [annotation])]
    if not {*kinds} <= {"Tensor", "TensorList"}:
        raise TypeError(
            "with no shape string the return annotation gives the outputs: Tensor, list[Tensor], "
            f"a tuple of those, or None. Got {annotation!r}"
        )
    return [str(kind) for kind in kinds]


def declare(
    python: inspect.Signature,
    shapes: str | None,
    dtypes: Iterable[torch.dtype] | torch.dtype,
    mutates: Iterable[str] | str = (),
    *,
    annotates_results: bool = False,
) -> _C.Signature:
    """The runtime's signature. Raises TypeError or ValueError."""
    if not isinstance(shapes, str | None):
        raise TypeError(f'expected a shape string such as "[n] -> [n]", but got {shapes!r}')
    mutated = {mutates} if isinstance(mutates, str) else {*mutates}
    if unknown := mutated - {*python.parameters}:
        raise ValueError(
            f"mutates= names {unknown.pop()!r}, but the parameters are "
            + ", ".join(python.parameters)
        )
    allowed = dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes]
    names = [dtype_name(dtype) for dtype in allowed]
    return _C.Signature(
        [_parameter(p, p.name in mutated) for p in python.parameters.values()],
        shapes,
        sorted(names) if isinstance(dtypes, set | frozenset) else [*dict.fromkeys(names)],
        _results(python.return_annotation, bool(mutated)) if annotates_results else [],
    )
