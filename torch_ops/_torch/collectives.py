"""PyTorch's functional collectives, waited for. A compiled graph can hold them."""

from typing import Any

import torch
from torch import Tensor


def _wait(result: Tensor) -> Tensor:
    return torch.ops._c10d_functional.wait_tensor(result)  # type: ignore[no-any-return]


def all_to_all(flat: Tensor, received: list[int], sent: list[int], group: Any) -> Tensor:
    """`sent` and `received` count the elements for each rank of the group."""
    collective = torch.ops._c10d_functional.all_to_all_single
    return _wait(collective(flat, received, sent, group.group_name))


def all_sum(part: Tensor, group: Any) -> Tensor:
    return _wait(torch.ops._c10d_functional.all_reduce(part.contiguous(), "sum", group.group_name))


def all_gather(part: Tensor, group: Any) -> Tensor:
    """With a new first axis, over the ranks."""
    collective = torch.ops._c10d_functional.all_gather_into_tensor
    return _wait(collective(part.contiguous()[None], group.size(), group.group_name))
