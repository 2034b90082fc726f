"""What the runtime calls in Python, through csrc/python/embedder.cpp."""

from typing import Any

from torch._C._functorch import current_level as vmap_level

from . import _kernels
from ._compile import is_tracing_to_store, note_tracing
from ._dtensor import call_on_shards
from ._handwritten.edits import follow_edits
from ._kernels import is_cuda_only
from ._rules import call_backward, call_fake
from ._trace import observe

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
    _kernels.build_kernel(spec)
    if not spec.definition.is_formula:
        follow_edits(spec.definition.name.partition("::")[0])
