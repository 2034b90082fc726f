"""PyTorch's functional collectives, waited for. A compiled graph can hold them."""

import atexit
import functools
import time
from typing import Any

import torch
from torch import Tensor


@functools.cache
def let_workers_finish_at_exit() -> None:
    """A gloo thread frees a collective's tensors after it has reported the result, and aborts the
    process if Python shuts down while it waits for the interpreter's lock. PyTorch offers no way to
    wait for it: a cached mesh keeps it running even after `destroy_process_group`."""
    atexit.register(time.sleep, 0.1)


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
