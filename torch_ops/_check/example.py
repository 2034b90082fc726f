"""One call of an operator, which the checks repeat with other tensors in place of its own."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._core.registry import OperatorRecord
from .._op import Op, record_behind

_DOUBLE = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}


def seed_name(output: str) -> str:
    return f"grad_{output}"


def gradient_name(tensor: str) -> str:
    return f"the gradient of '{tensor}'"


def _is_floating(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _named_tensors(name: str, value: Any) -> dict[str, Tensor]:
    if isinstance(value, Tensor):
        return {name: value}
    items = enumerate(value) if isinstance(value, list | tuple) else ()
    return {f"{name}[{k}]": item for k, item in items if isinstance(item, Tensor)}


@dataclass(frozen=True)
class Example:
    operator: OperatorRecord
    arguments: Mapping[str, Any]
    tensors: Mapping[str, Tensor]  # dense and detached; a list's are `name[0]`, `name[1]`, ...
    differentiable: Sequence[str]

    @staticmethod
    def of(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Example":
        operator = record_behind(op, "to.check")
        arguments = dict(operator.signature.bind(*args, **kwargs).arguments)
        given = {n: t for item in arguments.items() for n, t in _named_tensors(*item).items()}
        differentiable = [name for name, tensor in given.items() if tensor.requires_grad]
        if not differentiable and (operator.definition.is_formula or operator.has_backward):
            differentiable = [name for name, tensor in given.items() if _is_floating(tensor)]
        tensors = {
            name: tensor.detach().clone(memory_format=torch.contiguous_format)
            for name, tensor in given.items()
        }
        return Example(operator, arguments, tensors, differentiable)

    @property
    def mutated(self) -> list[str]:
        parameters = self.operator.definition.signature.parameters
        names = {parameter.name for parameter in parameters if parameter.mutated}
        return [name for name in self.tensors if name.partition("[")[0] in names]

    @property
    def has_fake(self) -> bool:
        definition = self.operator.definition
        needs_one = definition.aten and definition.signature.shapes is None
        return not needs_one or self.operator.fake is not None

    def failure(self, message: str) -> RuntimeError:
        return RuntimeError(self.operator.definition.located(message))

    def copies(self) -> dict[str, Tensor]:
        return {
            name: tensor.clone().requires_grad_(name in self.differentiable)
            for name, tensor in self.tensors.items()
        }

    def arguments_with(self, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        def replace(name: str, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [tensors.get(f"{name}[{k}]", item) for k, item in enumerate(value)]
            return tensors[name] if isinstance(value, Tensor) else value

        return {name: replace(name, value) for name, value in self.arguments.items()}

    def call(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The outputs, and the mutated inputs as they are afterwards. `tensors` stay unchanged."""
        written = {name: _writable_copy(tensors[name]) for name in self.mutated}
        result = self.operator.op(**self.arguments_with({**tensors, **written}))
        outputs: dict[str, Tensor] = {}
        for k, output in enumerate(result if isinstance(result, tuple) else [result]):
            outputs |= _named_tensors(f"out{k}" if isinstance(result, tuple) else "out", output)
        return outputs | {f"{name} after the call": tensor for name, tensor in written.items()}

    def seeds(self, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A random gradient for each output that has one. The global generator is left alone."""
        generator = torch.Generator().manual_seed(0)
        seeds = {}
        for name, output in outputs.items():
            if self.differentiable and _is_floating(output):
                noise = torch.randn(
                    output.shape, dtype=output.dtype, device="cpu", generator=generator
                )
                seeds[seed_name(name)] = noise.to(output.device)
        return seeds

    def gradients(
        self, tensors: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Of the differentiable inputs among `tensors`, which holds the seeds too."""
        inputs = [tensors[name] for name in self.differentiable]
        seeded = [n for n in outputs if seed_name(n) in tensors and outputs[n].requires_grad]
        gradients = [torch.zeros_like(tensor) for tensor in inputs]
        if inputs and seeded:
            seeds = [tensors[seed_name(name)] for name in seeded]
            results = [outputs[name] for name in seeded]
            gradients = list(torch.autograd.grad(results, inputs, seeds, materialize_grads=True))
        return dict(zip(map(gradient_name, self.differentiable), gradients))

    def in_double_precision(self) -> "Example | None":
        """The same call in float64, where finite differences are accurate, if that is allowed."""
        signature = self.operator.definition.signature
        if signature.shapes is None:
            return None
        free = {spec.name for spec in signature.inputs if spec.dtype is None}
        widened = {
            name: tensor.to(_DOUBLE[tensor.dtype])
            for name, tensor in self.tensors.items()
            if name.partition("[")[0] in free and tensor.dtype in _DOUBLE
        }
        dtypes = {str(tensor.dtype).removeprefix("torch.") for tensor in widened.values()}
        allowed = set(signature.dtypes)
        if backward := self.operator.backward_operator:
            allowed &= set(backward.definition.signature.dtypes)
        if not dtypes or not dtypes <= allowed:
            return None
        return dataclasses.replace(self, tensors={**self.tensors, **widened})


def _writable_copy(tensor: Tensor) -> Tensor:
    """Has the same strides and is no leaf, so that it can be written and still pass gradients."""
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
