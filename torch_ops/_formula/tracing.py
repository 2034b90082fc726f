"""Runs a formula once on traced values."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from .._core.loader import _C
from .arguments import Boundary, as_tuple, of_indices, rules_of
from .lookups import checking_lookups
from .values import Indexable, Value, building, expose, term


def trace(
    function: Callable[..., Any],
    signature: _C.Signature,
    boundary: Boundary | Mapping[str, Boundary],
) -> _C.TracedProgram:
    """The program that `function` describes, not yet normalised."""
    builder = _C.FormulaBuilder(signature)
    with building(builder), checking_lookups():
        arguments = _arguments(builder, boundary)
        keywords = {
            name: arguments.pop(name)
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }
        results = as_tuple(function(*arguments.values(), **keywords))
        if builder.has_shapes():
            _define_outputs(builder, results)
        else:
            _append_outputs(builder, results)
    return builder.program()


def _arguments(builder: _C.FormulaBuilder, boundary: Any) -> dict[str, Any]:
    parameters = builder.parameters()
    tensors = [name for name, _, rank in parameters if rank is not None]
    if not isinstance(boundary, Mapping):
        boundary = dict.fromkeys(tensors, boundary)
    for key in boundary:
        if key not in tensors:
            raise ValueError(
                f"the keys of boundary= are tensor parameters ({', '.join(tensors)}), got {key!r}"
            )
    return {
        name: Value(builder.attribute(index))
        if rank is None
        else expose(builder.input(index, rules_of(boundary.get(name), name, rank)))
        for name, index, rank in parameters
    }


def _define_outputs(builder: _C.FormulaBuilder, results: tuple[Any, ...]) -> None:
    ranks = builder.output_ranks()
    if len(results) != len(ranks):
        raise ValueError(
            f"the shape string declares {len(ranks)} output{'s' * (len(ranks) != 1)}, "
            f"but the formula returned {len(results)}"
        )
    for position, (result, rank) in enumerate(zip(results, ranks)):
        if isinstance(result, Indexable):
            builder.copy_to_output(position, result._tensor)
        elif rank == 0 and not callable(result):
            builder.define_output(position, lambda _, value=result: term(value))
        else:
            builder.define_output(position, of_indices(result, rank, f"output {position}"))


def _append_outputs(builder: _C.FormulaBuilder, results: tuple[Any, ...]) -> None:
    if not results:
        raise ValueError("a formula returns at least one output, got none")
    for position, result in enumerate(results):
        if callable(result) or isinstance(result, Indexable):
            raise TypeError(
                "a formula with no shape string is pointwise and returns values: to return a "
                'function of indices or a stage, name the axes, as in lib.formula("[n] -> [n]")'
            )
        builder.append_output("out" if len(results) == 1 else f"out{position}", term(result))
