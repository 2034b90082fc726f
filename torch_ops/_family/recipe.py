"""What `lib.formula` was given, and the native signature for each choice of its options."""

import inspect
import re
import typing
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import torch

from .._core.loader import _C
from .._core.signature import declare, inspect_function
from .._formula.context import Findings, Setting

_T = TypeVar("_T")
_STATIC = "a Python value while the formula is traced"
Static = Annotated[_T, _STATIC]

SEEDS = ("torch_ops_seed", "torch_ops_position")
WIDENER = "torch_ops_float64"  # an input that only makes the kernel compute in float64

_STATIC_TYPES = (bool, int, float, str)


@dataclass(frozen=True)
class StaticParameter:
    type: type
    allowed: tuple[Any, ...] | None = None


@dataclass(frozen=True)
class Choice:
    constants: tuple[tuple[str, Any], ...] = ()  # static values, and None for each absent tensor
    complex_inputs: frozenset[str] = frozenset()
    dtypes: tuple[torch.dtype, ...] = ()  # of each group's real numbers
    aliases: tuple[tuple[str, str], ...] = ()  # inputs that are the same tensor as a mutated one


def _static(parameter: inspect.Parameter) -> StaticParameter | None:
    annotation = parameter.annotation
    is_marked = _STATIC in getattr(annotation, "__metadata__", ())
    annotation = typing.get_args(annotation)[0] if is_marked else annotation
    allowed = typing.get_args(annotation) if typing.get_origin(annotation) is Literal else None
    if not (is_marked or allowed or annotation is str):
        return None
    types = {*map(type, allowed)} if allowed else {annotation}
    if len(types) > 1 or not types <= {*_STATIC_TYPES}:
        raise TypeError(
            f"cannot serve the parameter `{parameter}`: a static one is a bool, an int, a float "
            "or a str, and the values of a Literal have one of those types"
        )
    return StaticParameter(types.pop(), allowed)


def _with_number_attributes(python: inspect.Signature) -> inspect.Signature:
    """For a fused function, in which a default tells that a parameter is no tensor."""

    def annotated(p: inspect.Parameter) -> inspect.Parameter:
        kind = type(p.default) if p.annotation is p.empty else p.annotation
        if kind in (bool, int):
            return p.replace(annotation=Annotated[kind, _STATIC])
        return p.replace(annotation=kind) if kind in (float, str) else p

    return python.replace(parameters=[*map(annotated, python.parameters.values())])


def _is_complex(dtype: str | None) -> bool:
    return dtype is not None and getattr(torch, dtype).is_complex


class Recipe:
    def __init__(
        self,
        function: Callable[..., Any],
        shapes: str | None,
        boundary: Any,
        dtypes: Iterable[torch.dtype],
        mutates: Iterable[str] | str,
    ) -> None:
        self.function, self.boundary = function, boundary
        self.python = inspect_function(function)
        if hasattr(function, "_prepare"):
            self.python = _with_number_attributes(self.python)
        parameters = self.python.parameters
        self.statics = {name: s for name, p in parameters.items() if (s := _static(p))}
        plain = [
            p.replace(annotation=self.statics[name].type) if name in self.statics else p
            for name, p in parameters.items()
        ]
        # As callers see it.
        self.signature = declare(self.python.replace(parameters=plain), shapes, dtypes, mutates)
        self.dtypes = [getattr(torch, name) for name in self.signature.dtypes]
        self.mutated = [spec.name for spec in self.signature.inputs if spec.mutated]
        self.is_pointwise = shapes is None
        names = {*getattr(getattr(function, "__code__", None), "co_names", ())}
        if "is_tensor" in names or {"isinstance", "Tensor"} <= names:
            warnings.warn(
                "a formula's tensors are no instances of torch.Tensor: test an optional one with "
                "`is None`, or use to.fuse",
                stacklevel=3,
            )
        is_batched = any(spec.batched for spec in self.signature.inputs)
        for spec in self.signature.inputs:
            if spec.mutated and is_batched and not spec.batched:
                raise ValueError(
                    f"an input has '...', so the mutated '{spec.name}' needs it too, since a "
                    "formula sees one batch element; to reduce over the batch, name its axes"
                )

    @property
    def has_options(self) -> bool:
        """Whether the declaration alone makes it a family."""
        specs = [*self.signature.inputs, *self.signature.outputs]
        return (
            bool(self.statics or self.mutated)
            or any(spec.optional or _is_complex(spec.dtype) for spec in specs)
            or any(dtype.is_complex for dtype in self.dtypes)
        )

    def present(self, choice: Choice) -> list[_C.TensorSpec]:
        absent = dict(choice.constants)
        return [spec for spec in self.signature.inputs if spec.name not in absent]

    def declared(
        self, choice: Choice, findings: Findings
    ) -> tuple[inspect.Signature, _C.Signature, Setting]:
        """The native formula for that choice, as far as `findings` tell."""
        constants, inputs = dict(choice.constants), self.present(choice)
        mutated = [spec for spec in inputs if spec.mutated]
        hidden = {}
        batch = "..." if any(spec.batched for spec in inputs) else ""
        if findings.draws:
            hidden = dict.fromkeys(SEEDS[: 1 + bool(batch)], f"int64[{batch}]")
        seeds = list(hidden)
        if findings.widens:
            hidden[WIDENER] = "float64[]"

        text = lambda spec, is_complex: self._text(spec, is_complex, constants)
        if self.is_pointwise:
            kinds = ["float"] if findings.outputs is None else findings.outputs
            are_complex = [kind == "complex" for kind in kinds]
            prefixes = {"bool": "bool", "long": "int64"}
            outputs = [
                f"{prefixes.get(kind, '')}[{', '.join(filter(None, [batch, '2' * is_complex]))}]"
                for kind, is_complex in zip(kinds, are_complex)
            ]
        else:
            are_complex = [
                _is_complex(spec.dtype) or (spec.dtype is None and k in findings.complex_outputs)
                for k, spec in enumerate(self.signature.outputs)
            ]
            outputs = [*map(text, self.signature.outputs, are_complex)]
        are_complex += [spec.name in choice.complex_inputs for spec in mutated]
        outputs += [text(spec, spec.name in choice.complex_inputs) for spec in mutated]
        complex_tensors = choice.complex_inputs | {f"->{k}" for k, c in enumerate(are_complex) if c}
        setting = Setting(
            constants,
            choice.dtypes,
            [spec.name for spec in mutated],
            complex_tensors,
            seeds,
            self.is_pointwise,
            dict(choice.aliases),
        )
        if not (self.has_options or hidden or complex_tensors):
            return self.python, self.signature, setting

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        tensors = {spec.name for spec in inputs}
        parameters = [
            inspect.Parameter(name, kind, annotation=p.empty if name in tensors else p.annotation)
            for name, p in self.python.parameters.items()
            if name not in constants
        ]
        python = inspect.Signature([*parameters, *(inspect.Parameter(n, kind) for n in hidden)])
        given = [
            *(text(spec, spec.name in choice.complex_inputs) for spec in inputs),
            *hidden.values(),
        ]
        shapes = f"{', '.join(given)} -> {', '.join(outputs)}"
        is_bare = self.is_pointwise and not (hidden or complex_tensors or mutated)
        dtypes = [
            d.to_real() for d in self.dtypes if not complex_tensors or d.to_real().itemsize >= 4
        ]
        return python, declare(python, None if is_bare else shapes, dtypes), setting

    def _text(self, spec: _C.TensorSpec, is_complex: bool, constants: Mapping[str, Any]) -> str:
        def number(name: re.Match[str]) -> str:
            if name[0] not in self.statics:
                return name[0]
            return str(value) if (value := constants[name[0]]) >= 0 else f"(0 - {-value})"

        axes: Sequence[str] = [re.sub(r"[^\W\d]\w*", number, axis) for axis in spec.axes]
        prefix = self.signature.groups[spec.group]
        if spec.dtype is not None:
            prefix = str(getattr(torch, spec.dtype).to_real()).removeprefix("torch.")
        return f"{prefix}[{', '.join(['...'] * spec.batched + [*axes] + ['2'] * is_complex)}]"

    def always_complex(self) -> frozenset[str]:
        return frozenset(spec.name for spec in self.signature.inputs if _is_complex(spec.dtype))
