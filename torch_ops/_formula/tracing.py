"""Runs a formula once on traced values."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from .._core.loader import _C
from .aliases import view_of
from .arguments import Boundary, as_function, as_tuple, of_indices, rules_of
from .context import Findings, Retrace, Setting, Table, Trace, running
from .lookups import checking_lookups
from .parts import part_at
from .sizes import common
from .tensors import Storage, Tensor, as_traced, element, expose, rules_in, with_rules
from .values import Value, as_value, kind_of, known, term


def trace(
    function: Callable[..., Any],
    signature: _C.Signature,
    boundary: Boundary | Mapping[str, Boundary],
    table: Table,
    setting: Setting,
    findings: Findings,
) -> _C.TracedProgram:
    """The program that `function` describes, not yet normalised. May raise Retrace."""
    groups = list(setting.dtypes) or [torch.float32] * len(signature.groups)
    dtypes = {
        spec.name: getattr(torch, spec.dtype) if spec.dtype else groups[spec.group]
        for spec in (*signature.outputs, *signature.inputs)
    }
    own = Trace(
        _C.FormulaBuilder(signature),
        table,
        setting,
        findings,
        compute_dtype=torch.float64 if torch.float64 in dtypes.values() else torch.float32,
        default_dtype=groups[0],
        hides_axes=any(
            spec.batched and spec.rank == 0 and spec.name not in setting.seeds
            for spec in signature.inputs
        ),
    )
    with running(own), checking_lookups(), table.watching():
        arguments = _arguments(own, boundary, dtypes)
        returned = _run(function, {**arguments, **setting.constants})
        results = () if returned is None and setting.mutated else as_tuple(returned)
        if setting.is_pointwise:
            _check_pointwise(own, results)
        if own.builder.has_shapes():
            changed = [arguments[name] for name in setting.mutated]
            _define_outputs(own, signature, [*results, *changed])
        else:
            for position, result in enumerate(results):
                name = "out" if len(results) == 1 else f"out{position}"
                own.builder.append_output(name, term(result))
    return own.builder.program()


def _run(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    try:
        return call_by_name(function, arguments)
    except TypeError as error:
        # PyTorch's parser says this of a real tensor's method before it looks for an override.
        if re.match(r"(expand|view|reshape|new_\w+)\(\) takes 1 positional", str(error)):
            error.args = (f"{error}: with a traced size among them, pass the sizes as a tuple",)
        raise


def call_by_name(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters.values()
    return function(
        *(arguments[p.name] for p in parameters if p.kind is not p.KEYWORD_ONLY),
        **{p.name: arguments[p.name] for p in parameters if p.kind is p.KEYWORD_ONLY},
    )


def _arguments(own: Trace, boundary: Any, dtypes: Mapping[str, torch.dtype]) -> dict[str, Any]:
    builder, setting = own.builder, own.setting
    parameters = builder.parameters()
    tensors = [
        name for name, _, rank in parameters if rank is not None and name not in setting.seeds
    ]
    if not isinstance(boundary, Mapping):
        boundary = dict.fromkeys(tensors, boundary)
    for key in boundary:
        if key not in tensors and key not in setting.constants:
            raise ValueError(
                f"the keys of boundary= are tensor parameters ({', '.join(tensors)}), got {key!r}"
            )
    arguments: dict[str, Any] = {}
    for name, index, rank in parameters:
        if rank is None:
            arguments[name] = Value(builder.attribute(index))
            continue
        is_complex = name in setting.complex_tensors
        rules = rules_of(boundary.get(name), name, rank - is_complex)
        handle = builder.input(index, rules + [None] * is_complex)
        dtype = dtypes[name] if dtypes[name].is_floating_point else None
        arguments[name] = expose(Storage([handle], rules, dtype, is_complex))
        arguments[name]._parameter = name
        own.inputs.append(arguments[name])
    for name, mutated in setting.aliases.items():
        rules = rules_in(arguments[name])
        is_alike = rules == rules_in(arguments[mutated])
        alias = view_of(arguments[mutated], partial(with_rules, rules=rules), lambda _, new: new)
        arguments[name] = arguments[mutated] if is_alike else alias
    if setting.seeds:
        own.seed = sum(arguments.pop(name) for name in setting.seeds)
    return arguments


def _is_complex(result: Any) -> bool:
    return isinstance(result, complex) or (
        isinstance(result, Value) and kind_of(result) == "complex"
    )


def _check_pointwise(own: Trace, results: Sequence[Any]) -> None:
    """A pointwise formula that needs a shape string gets one once its outputs are known."""
    if not results and not own.setting.mutated:
        raise ValueError("a formula returns at least one output, got none")
    if any(callable(result) or isinstance(result, Tensor) for result in results):
        raise TypeError(
            "a formula with no shape string is pointwise and returns values: to return a "
            'function of indices or a stage, name the axes, as in lib.formula("[n] -> [n]")'
        )
    if own.findings.outputs is None and (
        own.builder.has_shapes() or any(map(_is_complex, results))
    ):
        own.findings.outputs = [kind_of(as_value(result)) for result in results]
        raise Retrace


def _define_outputs(own: Trace, signature: _C.Signature, results: Sequence[Any]) -> None:
    declared, returned = (
        len(all) - len(own.setting.mutated) for all in (signature.outputs, results)
    )
    if declared != returned:
        raise ValueError(
            f"the shape string declares {declared} output{'s' * (declared != 1)}, "
            f"but the formula returned {returned}"
        )
    for position, (result, spec) in enumerate(zip(results, signature.outputs)):
        _define_output(own, position, spec, result)


def output_function(
    result: Any, rank: int, size: Callable[[int], Any], owner: str
) -> Callable[..., Any]:
    """What the formula returned for an output, as a function of that output's indices."""
    if isinstance(result, torch.Tensor):
        result = as_traced(result)
    if isinstance(result, Tensor):
        if len(result.shape) != rank:
            raise ValueError(f"{owner} has {rank} named axes, got {result!r}")
        for axis, own in enumerate(result.shape):
            common(size(axis), own, "output")
        return lambda *index: element(result, index)
    if rank == 0 and not callable(result):
        return lambda: result
    return as_function(result, rank, owner, lambda: size(rank - 1))


def _define_output(own: Trace, position: int, spec: _C.TensorSpec, result: Any) -> None:
    builder, is_complex = own.builder, f"->{position}" in own.setting.complex_tensors
    storage = result._content().storage if isinstance(result, Tensor) else None
    if storage and len(storage.handles) == 1 and not (is_complex or storage.is_interleaved):
        builder.copy_to_output(position, storage.handles[0])
        return
    size = lambda axis: known(Value(builder.output_size(position, axis)))
    function = output_function(result, spec.rank - is_complex, size, f"output {position}")

    def at(*index: Value) -> Any:
        if is_complex:
            with own.inside([]):
                own.indices = index[:-1]  # both parts draw the same numbers
                return part_at(function(*index[:-1]), index[-1])
        value = function(*index)
        if _is_complex(value) and position not in own.findings.complex_outputs:
            own.findings.complex_outputs.add(position)
            raise Retrace
        return value

    builder.define_output(position, of_indices(at))
