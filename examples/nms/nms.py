"""Non-maximum suppression: a C++ function on `at::Tensor`s whose output size depends on data."""

import torch
from torch import Tensor

import torch_ops as to

lib = to.Library("detection", sources=["nms.cpp"])


@lib.kernel(aten=True)
def nms(boxes: Tensor, scores: Tensor, threshold: float = 0.5) -> Tensor:
    """The indices of the (left, top, right, bottom) boxes that are kept, best first."""


@nms.register_fake
def _(boxes: Tensor, scores: Tensor, threshold: float = 0.5) -> Tensor:
    kept = torch.library.get_ctx().new_dynamic_size()
    return boxes.new_empty(kept, dtype=torch.int64)


if __name__ == "__main__":
    corners = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    print("kept:", nms(corners, torch.tensor([0.8, 0.9, 0.3])).tolist())
