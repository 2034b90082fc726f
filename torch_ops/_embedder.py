"""What the runtime calls in Python, through csrc/python/embedder.cpp."""

from ._build import BuildError
from ._build.cache import is_set
from ._core.loader import _C
from ._kernels.builder import current_builder
from ._kernels.handwritten.edits import follow_edits
from ._kernels.requests import is_cuda_only
from ._torch.call_log import observe
from ._torch.callbacks import call_backward, call_fake
from ._torch.dtensor import call_on_shards
from ._torch.graph_caches import note_tracing
from ._torch.modes import is_tracing_to_store, vmap_level

__all__ = [
    "build_kernel",
    "call_backward",
    "call_fake",
    "call_on_shards",
    "is_cuda_only",
    "is_tracing_to_store",
    "note_tracing",
    "observe",
    "throw_error",
    "vmap_level",
]


class KernelValueError(ValueError, RuntimeError):
    """From `TORCH_CHECK_VALUE`. Every failure of a kernel can be caught as a `RuntimeError`."""


class KernelTypeError(TypeError, RuntimeError):
    """From `TORCH_CHECK_TYPE`."""


def throw_error(name: str, message: str) -> None:
    raise {"ValueError": KernelValueError, "TypeError": KernelTypeError}[name](message)


def build_kernel(spec: _C.KernelSpec) -> None:
    try:
        current_builder().build(spec)
    except BuildError:
        # The runtime then asks for the general kernel, which a smaller call may have cached.
        if not (spec.is_tailored and is_set("TORCH_OPS_NO_JIT")):
            raise
    if not spec.definition.is_formula:
        follow_edits(spec.definition.name.partition("::")[0])
