"""What the runtime calls in Python, through csrc/python/embedder.cpp."""

from typing import Any

from torch._C._functorch import current_level as vmap_level

from ._kernels import requests
from ._kernels.handwritten.edits import follow_edits
from ._kernels.requests import is_cuda_only
from ._torch.call_log import observe
from ._torch.dtensor import call_on_shards
from ._torch.dynamo import is_tracing_to_store, note_tracing
from ._torch.rules import call_backward, call_fake

__all__ = [
    "build_kernel",
    "call_backward",
    "call_fake",
    "call_on_shards",
    "is_cuda_only",
    "is_tracing_to_store",
    "note_tracing",
    "observe",
    "vmap_level",
]


def build_kernel(spec: Any) -> None:
    requests.build_kernel(spec)
    if not spec.definition.is_formula:
        follow_edits(spec.definition.name.partition("::")[0])
