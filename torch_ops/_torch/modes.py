"""Questions about this thread's PyTorch modes that have no answer in its C++ API."""

import torch
from torch._C._functorch import current_level as vmap_level

__all__ = ["is_tracing_to_store", "vmap_level"]


def is_tracing_to_store() -> bool:
    """Whether `make_fx` or `torch.export` is recording, whose graphs can be saved."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    is_compiling = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    return not is_compiling and get_proxy_mode() is not None
