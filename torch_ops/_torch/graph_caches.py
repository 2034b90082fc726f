"""Keeps the caches of `torch.compile`, which know only an operator's name, up to date."""

import functools
import re
import sys
import uuid

import torch

from .._build import native
from .._core.loader import _C, RUNTIME_FOLDER
from .._core.registry import OperatorRecord, operators

_OUR_TAG = re.compile(r"\+torch_ops\.[0-9a-f]{32}")


def forget_graphs_of(changed: OperatorRecord) -> None:
    has_python = changed.python_backward is not None or changed.fake is not None
    changed.nonce = uuid.uuid4().hex if has_python else ""
    if changed.is_in_graph:
        forget_graphs()


def forget_graphs() -> None:
    records = [record for record in list(operators.values()) if record.is_in_graph]
    for record in records:
        record.is_in_graph = False
    if records and "torch._dynamo" in sys.modules:
        torch.compiler.reset()


@functools.cache
def _runtime_digest() -> str:
    """Part of the key, since a graph passes a gradient only the inputs that this runtime reads."""
    return _C.digest((RUNTIME_FOLDER / native.LIBRARY).read_bytes())


def note_tracing(name: str) -> None:
    """Adds the operator, which is entering a graph, to the key of the caches on disk."""
    if name in operators:  # not so if a wheel's C++ loader defined it
        for record in operators[name].with_backwards():
            record.is_in_graph = True
    in_graphs = [record for _, record in sorted(operators.items()) if record.is_in_graph]
    versions = "".join(record.definition.hash + record.nonce for record in in_graphs)
    digest = _C.digest((_runtime_digest() + versions).encode())
    users_tag = _OUR_TAG.sub("", torch.compiler.config.cache_key_tag)
    torch.compiler.config.cache_key_tag = f"{users_tag}+torch_ops.{digest}"
