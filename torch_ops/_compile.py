"""What `torch.compile` needs: a call that Dynamo can trace, and caches that follow definitions."""

import inspect
import re
import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ._loader import _C
from ._rules import are_same


class Parameters:
    """An operator's parameters as plain Python values, which Dynamo can read."""

    def __init__(self, registered_name: str, definition: Any, python: inspect.Signature) -> None:
        self.registered_name = registered_name
        self.location = definition.located("")
        self.names = tuple(python.parameters)
        self.types = tuple(parameter.type for parameter in definition.signature.parameters)
        self.defaults = {
            name: parameter.default
            for name, parameter in python.parameters.items()
            if parameter.default is not parameter.empty
        }


def arrange(parameters: Parameters, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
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
            tensors = [other if isinstance(other, torch.Tensor) else None for other in values]
            name = parameters.registered_name
            values[position] = torch.ops.torch_ops.number(value, name, position, tensors)
    return values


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


def note_tracing(name: str) -> None:
    """Folds the operator into the key of the disk caches, which otherwise know only its name."""
    reached: list[str] = []
    following: str | None = name
    while following is not None and following in _versions and following not in reached:
        reached.append(following)
        following = _versions[following].backward
    _traced.update(reached)
    digest = _C.digest("".join(_versions[n].hash + _versions[n].nonce for n in sorted(_traced)))
    users_tag = _OUR_TAG.sub("", torch.compiler.config.cache_key_tag)
    torch.compiler.config.cache_key_tag = f"{users_tag}+torch_ops.{digest}"
