"""An operator that a formula calls: its function runs again, on the caller's tensors."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._core.loader import _C
from .._core.registry import faces
from .._formula import language as to
from .._formula.aliases import frozen
from .._formula.arguments import rules_of
from .._formula.context import current_trace
from .._formula.sizes import Int, as_size, common, is_fixed, quotient
from .._formula.tensors import Index, as_traced, with_rules
from .._formula.tracing import call_by_name, output_function
from .._formula.values import Traced, as_value, detaches, known, operate
from .._tensor import OperatorTable
from .._tensor.axes import X, broadcast_shapes, check, kind
from .._tensor.functions import with_backward
from .._tensor.writes import assign
from .members import traced, undisturbed
from .recipe import Recipe

_CONVERSIONS = {"Float": "float", "Int": "long", "Bool": "bool"}


def make_table() -> OperatorTable:
    checked: set[str] = set()

    def inline(overload: Any, args: Sequence[X], kwargs: Mapping[str, X]) -> X:
        op = op_behind(overload)
        if op._name not in checked:
            _check_unchanged(op)
            checked.add(op._name)
        return _inlined(op, args, kwargs)

    return OperatorTable(inline)


def op_behind(overload: Any) -> Any:
    name = getattr(overload, "overloadpacket", overload)._qualified_op_name
    op = faces.get(name) or faces.get(re.sub(r"_[0-9a-f]{8}$", "", name))
    if op is None or op._recipe is None:
        raise TypeError(
            f"a formula can call only formulas that this process defined, and {name} is none: "
            "call it outside, and pass its result in"
        )
    return op


def _check_unchanged(op: Any) -> None:
    if op._as_traced is None:
        return
    choice, digest = op._as_traced
    if undisturbed(traced, op._recipe, choice, make_table).digest != digest:
        raise TypeError(
            f"the function of {op._name} no longer traces as it did, so something that it "
            "captures has changed: define it again before a formula calls it"
        )


def _evaluated(text: str, sizes: Mapping[str, Int]) -> Int:
    """The runtime has parsed `text`, so it holds only names, numbers and arithmetic."""
    return known(eval(text, {"__builtins__": {}}, dict(sizes)))


def _bound_sizes(axes: list[tuple[str, Int]], attributes: Mapping[str, X]) -> dict[str, Int]:
    sizes = dict(attributes)
    while axes:
        unknown = lambda text: {*re.findall(r"[^\W\d]\w*", text)} - sizes.keys()
        axes.sort(
            key=lambda axis: (len(unknown(axis[0])), not axis[0].isidentifier(), "//" in axis[0])
        )
        text, size = axes.pop(0)
        for name in unknown(text):
            at_zero, at_one = (_evaluated(text, {**sizes, name: k}) for k in (0, 1))
            sizes[name] = (
                size if text == name else as_size(quotient(size - at_zero, at_one - at_zero))
            )
        common(_evaluated(text, sizes), size)
    return sizes


def _as_declared(x: X, spec: _C.TensorSpec) -> X:
    dtype = getattr(torch, spec.dtype or "float32")
    if dtype.is_floating_point or dtype.is_complex:
        return x if kind(x) in ("float", "complex") else operate("float", x)
    return operate("bool" if dtype == torch.bool else "long", x)


class _Call:
    def __init__(self, recipe: Recipe, arguments: dict[str, X]) -> None:
        self.recipe, self.others = recipe, {}
        self.specs = [s for s in recipe.signature.inputs if arguments[s.name] is not None]
        self.mutated = [spec for spec in self.specs if spec.mutated]
        for parameter in recipe.signature.parameters:
            name, value = parameter.name, arguments[parameter.name]
            if name in recipe.statics:
                if isinstance(value := known(value), Traced):
                    raise TypeError(f"the static parameter {name} needs a Python value")
                self.others[name] = value
            elif parameter.type in _CONVERSIONS:
                self.others[name] = operate(_CONVERSIONS[parameter.type], as_value(value))
            elif value is None:
                self.others[name] = None
        self.tensors, batches = {}, []
        axes: list[tuple[str, Int]] = []
        for spec in self.specs:
            x = _as_declared(frozen(as_traced(arguments[spec.name])), spec)
            extra = len(x.shape) - spec.rank
            check(
                extra == 0 or (extra > 0 and spec.batched),
                f"{spec.name} has {spec.rank} named axes, got {x!r}",
            )
            boundary = recipe.boundary
            boundary = boundary.get(spec.name) if isinstance(boundary, Mapping) else boundary
            rules = rules_of(boundary, spec.name, spec.rank)
            self.tensors[spec.name] = with_rules(x, [None] * extra + rules)
            batches.append(x.shape[:extra])
            axes += zip(spec.axes, x.shape[extra:])
        self.batch, self.sizes = broadcast_shapes(*batches), _bound_sizes(axes, self.others)
        self.enclosing = current_trace().indices

    def results_at(self, index: Index) -> list[X]:
        """What the function gives for one batch element: its outputs, then what it wrote."""
        trace, recipe, arguments = current_trace(), self.recipe, dict(self.others)
        outer = trace.setting, trace.hides_axes
        with trace.inside([]):
            trace.steps = trace.indices = (*self.enclosing, *index)
            for spec in self.specs:
                x = self.tensors[spec.name]
                batch = x.shape[: len(x.shape) - spec.rank]
                own = [0 if is_fixed(s, 1) else i for i, s in zip(index[::-1], batch[::-1])]
                arguments[spec.name] = frozen(x[(*own[::-1],)] if own else x)
                arguments[spec.name]._parameter = spec.name
            trace.hides_axes = any(spec.batched and spec.rank == 0 for spec in self.specs)
            trace.setting = dataclasses.replace(
                trace.setting, mutated=recipe.mutated, is_pointwise=recipe.is_pointwise
            )
            try:
                returned = call_by_name(recipe.function, arguments)
            finally:
                trace.setting, trace.hides_axes = outer
        results = (
            []
            if returned is None
            else returned
            if isinstance(returned, (tuple, list))
            else [returned]
        )
        return [*results, *(arguments[spec.name] for spec in self.mutated)]

    def outputs(self) -> list[X]:
        run = current_trace().repeatable(self.results_at)
        first = run([0] * len(self.batch))
        count, specs = len(self.batch), [*self.recipe.signature.outputs, *self.mutated]
        specs[:0] = [None] * (len(first) - len(specs))  # type: ignore[list-item]

        def output(position: int, spec: _C.TensorSpec | None) -> X:
            sizes = [_evaluated(axis, self.sizes) for axis in spec.axes] if spec else []

            def at(*index: X) -> X:
                result = (run(index[:count]) if count else first)[position]
                function = output_function(
                    result, len(sizes), sizes.__getitem__, f"output {position}"
                )
                with (trace := current_trace()).inside([]):
                    trace.steps = (*self.enclosing, *index[:count])
                    value = as_value(function(*index[count:]))
                return _as_declared(value, spec) if spec else value

            return to.stage([*self.batch, *sizes], at) if count or sizes else at()

        return [output(position, spec) for position, spec in enumerate(specs)]


def _with_registered_backward(record: Any, arguments: dict[str, X], outputs: list[X]) -> list[X]:
    backward = record.python_backward or record.backward_operator.op
    specs = record.definition.signature.inputs
    floating = [s.name for s in specs if getattr(torch, s.dtype or "float32").is_floating_point]

    def run(saved: list[X], seeds: list[X]) -> Sequence[X]:
        known_names = {}
        for k, pair in enumerate(zip(saved, seeds)):
            for stem, value in zip(("out", "grad_out"), pair):
                for name in (f"{stem}{k}", stem) if len(saved) == 1 else (f"{stem}{k}",):
                    known_names[f"{name}_" if name in arguments else name] = value
        names = inspect.signature(backward).parameters
        found = call_by_name(backward, {n: (known_names | arguments)[n] for n in names})
        return found if isinstance(found, (tuple, list)) else (found,)

    return with_backward([arguments[name] for name in floating], outputs, run)


def _inlined(op: Any, args: Sequence[X], kwargs: Mapping[str, X]) -> X:
    bound = op._recipe.python.bind(*args, **kwargs)
    bound.apply_defaults()
    given = {n: frozen(x) if isinstance(x, Traced) else x for n, x in bound.arguments.items()}
    is_detached = detaches()
    with torch.enable_grad():
        call = _Call(op._recipe, given)
        outputs = call.outputs()
        if op._family is None and op._record.has_backward and not is_detached:
            outputs = _with_registered_backward(op._record, given, outputs)
    visible = len(outputs) - len(call.mutated)
    for spec, new in zip(call.mutated, outputs[visible:]):
        assign(bound.arguments[spec.name], new)
    results = [operate("detach", y) if is_detached else frozen(y) for y in outputs[:visible]]
    return results[0] if visible == 1 else tuple(results) or None
