"""What `torch.compile` needs: a call that Dynamo can trace, and caches that follow definitions."""

import functools
import inspect
import re
import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._build import native
from .._core.loader import _C, RUNTIME_FOLDER
from .rules import are_same


class Parameters:
    """An operator's parameters as plain Python values, which Dynamo can read."""

    def __init__(self, registered_name: str, definition: Any, python: inspect.Signature) -> None:
        self.name = definition.name
        self.registered_name = registered_name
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


def _arrange(parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments for `torch.ops`, in order. An eager call does the same in C++."""
    rest = parameters.names[len(args) :]
    given = {**parameters.defaults, **kwargs}
    if (
        len(args) > len(parameters.names)
        or any(name not in rest for name in kwargs)
        or any(name not in given for name in rest)
    ):
        raise RuntimeError(f"{parameters.location}expected {', '.join(parameters.names)}")
    values = [*args, *(given[name] for name in rest)]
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


def _varies(value: Any) -> bool:
    """Whether it is a float that Dynamo has made symbolic, having seen it change."""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return isinstance(value, float) and not has_static_value(value)


def _as_tensor(value: float) -> torch.Tensor:
    # Arithmetic is the one use of a symbolic float that PyTorch keeps symbolic.
    return torch.ones((), dtype=torch.float64, device="cpu") * value


def _fixed(value: Any) -> Any:
    """Recompiles for each value. Left alone, a float that was computed would go stale."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(value) if _varies(value) else value


def _number_as_tensor(parameters: Parameters, values: list[Any], position: int) -> Any:
    value = values[position]
    tensors = [other if isinstance(other, torch.Tensor) else None for other in values]
    arguments = (parameters.registered_name, position, tensors)
    if not _varies(value):
        return torch.ops.torch_ops.number(value, *arguments)
    like = torch.ops.torch_ops.number(1.0, *arguments)
    return _as_tensor(value).to(like)


def _can_pass_float_tensors(parameters: Parameters, values: list[Any]) -> bool:
    """Rules in Python and subclasses such as DTensor expect the floats that the user declared."""
    plain = (torch.Tensor, torch.nn.Parameter)
    return (
        parameters.with_float_tensors is not None
        and not any(_versions[name].python_rules for name in _with_backwards(parameters.name))
        and all(type(value) in plain for value in values if isinstance(value, torch.Tensor))
    )


def call(overload: Any, parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`op(*args, **kwargs)`, as Dynamo traces it."""
    values = _arrange(parameters, args, kwargs)
    kinds = parameters.types
    values = [[_fixed(x) for x in v] if k == "FloatList" else v for k, v in zip(kinds, values)]
    if any(_varies(value) for value in values) and _can_pass_float_tensors(parameters, values):
        assert parameters.with_float_tensors is not None
        values = [_as_tensor(v) if k == "Float" else v for k, v in zip(kinds, values)]
        return parameters.with_float_tensors(*values)
    return overload(*[_fixed(value) for value in values])


@dataclass(frozen=True)
class _Version:
    """All that a compiled graph may have taken from an operator."""

    hash: str
    backward: str | None  # if it is an operator
    python_rules: Sequence[Callable[..., Any]]
    # No digest covers all that a Python function depends on, so other runs share nothing with it.
    nonce: str


_versions: dict[str, _Version] = {}
_traced: set[str] = set()
_OUR_TAG = re.compile(r"\+torch_ops\.[0-9a-f]{32}")


def note_definition(
    name: str, digest: str, backward: str | None, python_rules: Sequence[Callable[..., Any]]
) -> None:
    old = _versions.get(name)
    if (
        old is not None
        and (old.hash, len(old.python_rules)) == (digest, len(python_rules))
        and all(map(are_same, old.python_rules, python_rules))
    ):
        return
    nonce = uuid.uuid4().hex if python_rules else ""
    _versions[name] = _Version(digest, backward, python_rules, nonce)
    if name in _traced:
        _traced.clear()
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()


@functools.cache
def _runtime_digest() -> str:
    """A compiled graph passes a gradient only the inputs that this very runtime reads."""
    return str(_C.digest((RUNTIME_FOLDER / native.LIBRARY).read_bytes()))


def is_tracing_to_store() -> bool:
    """Whether `make_fx` or `torch.export` is recording, whose graphs can be saved."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    is_compiling = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    return not is_compiling and get_proxy_mode() is not None


def _with_backwards(name: str) -> list[str]:
    """The operator, its backward if that is an operator, and so on."""
    reached: list[str] = []
    following: str | None = name
    while following is not None and following in _versions and following not in reached:
        reached.append(following)
        following = _versions[following].backward
    return reached


def note_tracing(name: str) -> None:
    """Folds the operator into the key of the disk caches, which otherwise know only its name."""
    _traced.update(_with_backwards(name))
    versions = "".join(_versions[n].hash + _versions[n].nonce for n in sorted(_traced))
    digest = _C.digest(_runtime_digest() + versions)
    users_tag = _OUR_TAG.sub("", torch.compiler.config.cache_key_tag)
    torch.compiler.config.cache_key_tag = f"{users_tag}+torch_ops.{digest}"
