"""A call of an operator as Dynamo traces it."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._core.loader import _C
from .._core.registry import operators


class Parameters:
    """An operator's parameters as plain Python values, which Dynamo can read."""

    def __init__(
        self,
        registered_name: str,
        overload: Any,
        definition: _C.Definition,
        python: inspect.Signature,
    ) -> None:
        self.name = definition.name
        self.registered_name = registered_name
        self.overload = overload
        self.with_float_tensors = None
        if twin := _C.name_with_float_tensors(definition):
            library, _, short_name = twin.partition("::")
            self.with_float_tensors = getattr(getattr(torch.ops, library), short_name).default
        self.location = definition.located("")
        self.names = tuple(python.parameters)
        self.types = tuple(parameter.type for parameter in definition.signature.parameters)
        self.defaults = {
            name: parameter.default
            for name, parameter in python.parameters.items()
            if parameter.default is not parameter.empty
        }


def in_order(parameters: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """An argument for each of `parameters.names`."""
    rest = parameters.names[len(args) :]
    given = {**parameters.defaults, **kwargs}
    if (
        len(args) > len(parameters.names)
        or any(name not in rest for name in kwargs)
        or any(name not in given for name in rest)
    ):
        raise RuntimeError(f"{parameters.location}expected {', '.join(parameters.names)}")
    return [*args, *(given[name] for name in rest)]


def arrange(parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments for `torch.ops`, in order. An eager call does the same in C++."""
    values = in_order(parameters, args, kwargs)
    for position, kind in enumerate(parameters.types):
        value = values[position]
        if kind == "Float" and isinstance(value, torch.Tensor):
            raise RuntimeError(
                f"{parameters.location}expected a float for '{parameters.names[position]}', but "
                "got a tensor; drop the annotation to make it a tensor"
            )
        if kind in ("Tensor", "OptionalTensor") and isinstance(value, (int, float, complex)):
            values[position] = _number_as_tensor(parameters, values, position)
    return values


def varies(value: Any) -> bool:
    """Whether it is a float that Dynamo has made symbolic, having seen it change."""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return isinstance(value, float) and not has_static_value(value)


def as_tensor(value: float) -> torch.Tensor:
    # Arithmetic is the one use of a symbolic float that PyTorch keeps symbolic.
    return torch.ones((), dtype=torch.float64, device="cpu") * value


def fixed(value: Any) -> Any:
    """Recompiles for each value. Left alone, a float that was computed would go stale."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(value) if varies(value) else value


def _number_as_tensor(parameters: Parameters, values: list[Any], position: int) -> Any:
    value = values[position]
    tensors = [other if isinstance(other, torch.Tensor) else None for other in values]
    arguments = (parameters.registered_name, position, tensors)
    if not varies(value):
        return torch.ops.torch_ops.number(value, *arguments)
    like = torch.ops.torch_ops.number(1.0, *arguments)
    return as_tensor(value).to(like)


def _can_pass_float_tensors(parameters: Parameters, values: list[Any]) -> bool:
    """A backward or fake in Python, and a subclass such as DTensor, expect real floats."""
    plain = (torch.Tensor, torch.nn.Parameter)
    return (
        parameters.with_float_tensors is not None
        and not any(record.nonce for record in operators[parameters.name].with_backwards())
        and all(type(value) in plain for value in values if isinstance(value, torch.Tensor))
    )


def call(parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`op(*args, **kwargs)`, as Dynamo traces it."""
    values = arrange(parameters, args, kwargs)
    kinds = parameters.types
    values = [[fixed(x) for x in v] if k == "FloatList" else v for k, v in zip(kinds, values)]
    if any(varies(value) for value in values) and _can_pass_float_tensors(parameters, values):
        assert parameters.with_float_tensors is not None
        values = [as_tensor(v) if k == "Float" else v for k, v in zip(kinds, values)]
        return parameters.with_float_tensors(*values)
    return parameters.overload(*[fixed(value) for value in values])
