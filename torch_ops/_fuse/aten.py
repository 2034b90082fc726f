"""ATen's operators as rows of the table, for TorchScript and for what PyTorch composes in C++."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._tensor.rows import FUNCTIONS

Translation = tuple[Any, tuple[Any, ...], dict[str, Any]]

# These take their arguments as the function or the method of the same name does.
_ALIKE = """
    addmm all amax amin any argmax argmin baddbmm bmm cat clone copy_ cumprod cumsum detach diagonal
    dot expand fill_ flip gather index_add index_select masked_fill max mean min mm mv new_empty
    new_full new_ones new_zeros ones_like permute prod repeat roll scatter scatter_add select split
    split_with_sizes squeeze stack sum t transpose tril triu unbind unfold unsqueeze view
    view_as_complex view_as_real zero_ zeros_like empty_like full_like
""".split()  # noqa: SIM905


def _sliced(
    x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Translation:
    end = None if end is not None and end >= 2**62 else end
    return Tensor.__getitem__, (x, (*[slice(None)] * (dim % x.ndim), slice(start, end, step))), {}


def _indexed(x: Tensor, indices: Any) -> Translation:
    return Tensor.__getitem__, (x, tuple(slice(None) if i is None else i for i in indices)), {}


_OTHERS: dict[str, Callable[..., Translation]] = {
    "_to_copy": lambda x, **_: (Tensor.to, (x,), {}),
    "_unsafe_view": lambda x, shape: (Tensor.reshape, (x, shape), {}),
    "_reshape_alias": lambda x, shape, _: (Tensor.reshape, (x, shape), {}),
    "alias": lambda x: (Tensor.__getitem__, (x, ...), {}),
    "unsafe_split": lambda *args: (Tensor.split, args, {}),
    "channel_shuffle": lambda *args: (F.channel_shuffle, args, {}),
    "__lshift__": lambda *args: (torch.bitwise_left_shift, args, {}),
    "__rshift__": lambda *args: (torch.bitwise_right_shift, args, {}),
    "__ilshift__": lambda *args: (Tensor.bitwise_left_shift_, args, {}),
    "__irshift__": lambda *args: (Tensor.bitwise_right_shift_, args, {}),
    "slice": _sliced,
    "index": _indexed,
    "constant_pad_nd": lambda x, pad, value=0: (F.pad, (x, pad, "constant", value), {}),
    "_softmax": lambda x, dim, _: (torch.softmax, (x, dim), {}),
    "_log_softmax": lambda x, dim, _: (torch.log_softmax, (x, dim), {}),
    "linalg_vector_norm": lambda *args, **kwargs: (torch.linalg.vector_norm, args, kwargs),
    "gelu": lambda x, **kwargs: (F.gelu, (x,), kwargs),
    "silu": lambda x: (F.silu, (x,), {}),
    "softplus": lambda *args: (F.softplus, args, {}),
    "leaky_relu": lambda *args: (F.leaky_relu, args, {}),
    "hardtanh": lambda *args: (F.hardtanh, args, {}),
}


def translated(operator: Any, args: Any, kwargs: Any) -> Translation | None:
    name = operator.overloadpacket.__name__
    if operator.namespace != "aten":
        return None
    if name in _OTHERS:
        return _OTHERS[name](*args, **kwargs)
    if name in _ALIKE or name.removesuffix("_") in _ALIKE or torch.Tag.pointwise in operator.tags:
        for owner in (torch, Tensor, torch.special):
            if (function := getattr(owner, name.removeprefix("special_"), None)) in FUNCTIONS:
                return function, args, kwargs
    return None
