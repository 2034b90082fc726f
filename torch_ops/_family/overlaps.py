"""Whether a write to one tensor could change another."""

import torch
from torch import Tensor


def _span(x: Tensor) -> tuple[int, int]:
    """In bytes."""
    length = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
    return x.storage_offset() * x.itemsize, (x.storage_offset() + length) * x.itemsize


def _bytes_of(x: Tensor, marks: Tensor, start: int) -> Tensor:
    strides = [*(stride * x.itemsize for stride in x.stride()), 1]
    return marks.as_strided([*x.shape, x.itemsize], strides, _span(x)[0] - start)


def are_same(a: Tensor, b: Tensor) -> bool:
    layouts = [(x.shape, x.stride(), x.storage_offset(), x.dtype, x.is_conj()) for x in (a, b)]
    return a is b or (torch._C._is_alias_of(a, b) and layouts[0] == layouts[1])


def overlap(a: Tensor, b: Tensor) -> bool:
    if not (torch._C._is_alias_of(a, b) and a.numel() and b.numel()):
        return False
    (first, end), (other_first, other_end) = _span(a), _span(b)
    if first >= other_end or other_first >= end:
        return False
    # They may still interleave, as two columns do.
    start = min(first, other_first)
    marks = torch.zeros(max(end, other_end) - start, dtype=torch.bool, device="cpu")
    _bytes_of(a, marks, start).fill_(True)
    return bool(_bytes_of(b, marks, start).any())


def overlaps_itself(x: Tensor) -> bool:
    if x.is_contiguous():
        return False
    reach = 1
    for stride, size in sorted((st, size) for st, size in zip(x.stride(), x.shape) if size > 1):
        if stride < reach:
            return True
        reach += (size - 1) * stride
    return False
