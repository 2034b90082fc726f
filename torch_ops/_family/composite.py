"""A family in `torch.ops`: an operator that PyTorch takes apart into a member and its wrapping."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._core.loader import _C
from .._core.registry import faces
from .._torch import dynamo

_TENSORS = ("Tensor", "OptionalTensor")
_registrations: dict[str, torch.library.Library] = {}  # a schema cannot be withdrawn


def _register(name: str, schema: str, run: Callable[..., Any]) -> Any:
    """Each schema has a name of its own, the same in every process."""
    library, _, short_name = name.partition("::")
    short_name += f"_{_C.digest(f'family {schema}'.encode())[:8]}"
    qualified = f"{library}::{short_name}"

    def implementation(*args: Any) -> Any:
        family = faces[name]._family
        if family is None or qualified not in family.composite.registered_names:
            raise RuntimeError(f"{name} was defined again with other parameters")
        return run(family.composite, *args)

    if qualified not in _registrations:
        registration = _registrations[qualified] = torch.library.Library(library, "FRAGMENT")
        registration.define(short_name + schema)
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
            registration.impl(short_name, implementation, key)
    return getattr(getattr(torch.ops, library), short_name)


class Composite:
    """Dynamo traces `call`, so what that reads are plain Python values."""

    def __init__(self, family: Any, outputs: int | None) -> None:
        """With no count of outputs, `torch.ops` returns a list."""
        recipe = family.recipe
        self._family, self._outputs = family, outputs
        self.names, self.defaults, self.location = family.names, family.defaults, family.location
        parameters = recipe.signature.parameters
        self.tensors = tuple(k for k, p in enumerate(parameters) if p.type in _TENSORS)
        self.floats = tuple(
            k
            for k, p in enumerate(parameters)
            if p.type == "Float" and p.name not in recipe.statics
        )
        results = "Tensor[]" if outputs is None else f"({', '.join(['Tensor'] * outputs)})"
        schema = f"{recipe.signature.schema().rpartition(' -> ')[0]} -> {results}"
        self.packet = _register(family.name, schema, Composite._run)
        self.overload = self.packet.default

        # Its twin takes numbers as tensors, so that a new one needs no new graph.
        types = {"Float": "float", "Int": "SymInt", "Bool": "bool", "String": "str"}
        declared = [
            f"Tensor(a{k}!)?"
            if p.mutated
            else "Tensor?"
            if k in self.tensors + self.floats
            else types[p.type]
            for k, p in enumerate(parameters)
        ]
        listed = "".join(f", {own} p{k}" for k, own in enumerate(declared))
        twin = _register(family.name, f"(int[] numbers{listed}) -> Tensor[]", Composite._run_twin)
        self.twin = twin.default
        self.registered_names = [own._qualified_op_name for own in (self.packet, twin)]

    def _run(self, *args: Any) -> Any:
        padded = [*args, *[None] * (len(self.names) - len(args))]
        is_absent = lambda k: (
            k < len(args) and self._family.recipe.signature.parameters[k].type == "OptionalTensor"
        )
        values = [
            self.defaults.get(name) if x is None and not is_absent(k) else x
            for k, (name, x) in enumerate(zip(self.names, padded))
        ]
        outputs = self._family.run(values)
        if self._outputs is None:
            return outputs
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _run_twin(self, numbers: Sequence[int], *values: Any) -> Any:
        family = self._family
        stand_ins = [
            (1j if x.is_complex() else 1) if k in numbers else x for k, x in enumerate(values)
        ]
        member = family.member_for(stand_ins)
        arguments = family.arguments_for(member, values)
        parameters = member.record.op._parameters
        own = {position: k for k, position in enumerate(member.positions)}
        is_tensor = lambda k: parameters.types[k] == "Tensor" and k not in map(own.get, numbers)
        tensors = [x if is_tensor(k) else None for k, x in enumerate(arguments)]
        for k in (own[position] for position in numbers):
            like = torch.ops.torch_ops.number(1, parameters.registered_name, k, tensors)
            arguments[k] = arguments[k].to(like)
        result = (parameters.with_float_tensors or parameters.overload)(*arguments)
        return family.finish(member, values, arguments, result)

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        values = dynamo.in_order(self, args, kwargs)
        numbers = [k for k in self.tensors if isinstance(values[k], (int, float, complex))]
        if numbers or any(dynamo.varies(values[k]) for k in self.floats):
            for k in [*numbers, *self.floats]:
                values[k] = dynamo.as_tensor(values[k])
            result = self.twin(numbers, *[dynamo.fixed(value) for value in values])
        else:
            result = self.overload(*[dynamo.fixed(value) for value in values])
        if not isinstance(result, list):
            return result
        return result[0] if len(result) == 1 else tuple(result) if result else None
