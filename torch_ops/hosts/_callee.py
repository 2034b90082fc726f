"""A definition as the hosts call it, and the backward that is registered for it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._core.loader import _C
from .._core.registry import OperatorRecord, operators, record_of
from ._arguments import is_differentiable

_OUTPUT_GRADIENT = 2  # a kind of `RegisteredBackward.places`

_deserialize = functools.cache(_C.Definition.deserialize)


class Callee:
    """A definition as NumPy and TensorFlow call it. Its signature is read from C++ only once."""

    def __init__(self, definition: _C.Definition, backward: object) -> None:
        signature = definition.signature
        self.definition = definition
        self.operation = _C.HostOperation(definition)
        self.parameters = list(signature.parameters)
        self.inputs = list(signature.inputs)
        self.outputs = list(signature.outputs)
        self.has_shapes = signature.shapes is not None
        self.mutates = any(spec.mutated for spec in self.inputs)
        self._backward = backward
        for parameter in self.parameters:
            if parameter.needs_pytorch and not definition.aten:
                raise self.refusal(
                    f"only PyTorch can pass '{parameter.name}', {parameter.expected}"
                )

    @staticmethod
    def of(operator: OperatorRecord) -> "Callee":
        """The operator as it is defined now. A gradient recorded earlier keeps its own callee."""
        definition = operator.definition
        backward = operator.backward_operator or operator.python_backward
        callees = record_of(definition).callees
        callee: Callee | None = callees.get(definition.hash)
        if callee is None or callee._backward is not backward:
            callee = callees[definition.hash] = Callee(definition, backward)
        if definition.aten:
            raise callee.refusal("an aten=True kernel needs PyTorch's tensors; write it on views")
        return callee

    @staticmethod
    def stored(text: bytes) -> "Callee":
        """The callee of a definition that a graph holds, perhaps from another process."""
        definition = _deserialize(text)
        callee: Callee | None = record_of(definition).callees.get(definition.hash)
        if callee is not None:
            return callee
        operator = operators.get(definition.name)
        if operator is not None and operator.definition.has_hash_in_any_format(definition.hash):
            return Callee.of(operator)
        return Callee(definition, None)

    @functools.cached_property
    def text(self) -> str:
        return str(self.definition.serialize())

    @functools.cached_property
    def is_cpu_only(self) -> bool:
        implementation = record_of(self.definition).implementation
        return implementation is not None and "cuda" not in implementation.devices()

    def located(self, message: str) -> str:
        return str(self.definition.located(message))

    def refusal(self, message: str) -> NotImplementedError:
        return NotImplementedError(self.located(message))

    def split(self, values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The values of the parameters, as the tensors and the attributes."""
        pairs = list(zip(self.parameters, values))
        for parameter, value in pairs:
            if value is None and parameter.type == "Tensor":
                message = f"expected a tensor for '{parameter.name}', but got None"
                raise TypeError(self.located(message))
        return [v for p, v in pairs if p.is_tensor], [v for p, v in pairs if not p.is_tensor]

    def visible(self, outputs: Sequence[Any]) -> list[Any]:
        return [output for spec, output in zip(self.outputs, outputs) if not spec.saved]

    def result(self, outputs: Sequence[Any]) -> Any:
        visible = self.visible(outputs)
        return visible[0] if len(visible) == 1 else tuple(visible) or None

    def registered_backward(self) -> "RegisteredBackward | None":
        """The registered backward, or None if the gradient is derived. Raises if there is none."""
        if self.mutates:
            raise self.refusal("an operator that writes in place has gradients only in PyTorch")
        if isinstance(self._backward, OperatorRecord):
            backward = Callee.of(self._backward)
            names = [parameter.name for parameter in backward.parameters]
            return RegisteredBackward(self, backward, self.operation.backward_arguments(names))
        if self._backward is not None:
            raise self.refusal(
                "its backward is a Python function, which runs only in PyTorch; "
                "register a kernel or a formula instead"
            )
        if self.operation.has_rule:
            raise self.refusal("its backward is not registered; import the module that defines it")
        if not self.definition.is_formula:
            raise self.refusal("it has no backward; give it one with register_backward")
        return None


@dataclass(frozen=True)
class RegisteredBackward:
    forward: Callee
    backward: Callee
    places: Sequence[tuple[int, int]]

    def arguments(
        self,
        tensors: Sequence[Any],
        attributes: Sequence[Any],
        outputs: Sequence[Any],
        gradients: Sequence[Any],
    ) -> list[Any]:
        """The values of the backward's parameters."""
        own = [(tensors if p.is_tensor else attributes)[p.index] for p in self.forward.parameters]
        return [(own, outputs, gradients)[kind][index] for kind, index in self.places]

    def ignored(self, dtypes: Sequence[str]) -> list[int]:
        """Those of the outputs, of these dtypes, whose gradient the backward would lose."""
        taken = {index for kind, index in self.places if kind == _OUTPUT_GRADIENT}
        return [k for k, dtype in enumerate(dtypes) if k not in taken and is_differentiable(dtype)]

    def lost_gradient(self, output: int) -> str:
        return self.forward.located(_C.lost_gradient(output))

    def assign(self, results: Sequence[Any], dtypes: Sequence[str | None]) -> dict[int, Any]:
        """Which of the backward's results belongs to which of the inputs, of those dtypes."""
        results = self.backward.visible(results)
        owners = self.forward.operation.gradient_owners(list(dtypes), len(results))
        return {
            k: result for k, result in zip(owners, results) if is_differentiable(dtypes[k] or "")
        }

    def check_shape(self, index: int, got: Sequence[Any], wanted: Sequence[Any]) -> None:
        """Only batch axes may be summed away. An unknown size is None."""
        spec = self.forward.inputs[index]
        named = spec.rank if self.forward.has_shapes else len(wanted)
        if len(got) < len(wanted) or any(
            None not in (have, want) and have != want and (axis < named or want != 1)
            for axis, (have, want) in enumerate(zip(reversed(got), reversed(wanted)))
        ):
            raise RuntimeError(
                self.forward.located(
                    f"its backward gives shape {list(got)} for '{spec.name}', "
                    f"which has shape {list(wanted)}"
                )
            )


def bind(
    operator: OperatorRecord, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callee, list[Any]]:
    """The operator's callee, and the value of each of its parameters."""
    callee = Callee.of(operator)
    if not kwargs and len(args) == len(callee.parameters):
        return callee, list(args)
    try:
        bound = operator.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(callee.located(str(error))) from None
    bound.apply_defaults()
    return callee, list(bound.arguments.values())
