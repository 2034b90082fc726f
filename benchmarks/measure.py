"""Times and weighs contenders under the same conditions."""

import ctypes
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch

Call = Callable[[], object]


def reuse_freed_memory() -> None:
    """Stops glibc from returning memory, or page faults would outweigh the kernels."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_trim_threshold, 2**31 - 1)
    libc.mallopt(m_mmap_max, 0)
    # The heap goes on growing as it fragments, so it starts with room that is already paged in.
    torch.zeros(3 << 29, dtype=torch.uint8, device="cpu")


def forward(function: Callable, inputs: Sequence[torch.Tensor]) -> Call:
    detached = [tensor.detach() for tensor in inputs]
    return lambda: function(*detached)


def training(function: Callable, inputs: Sequence[torch.Tensor], seed: torch.Tensor) -> Call:
    """Forward and backward, from a dense gradient to those of all floating inputs."""
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return lambda: torch.autograd.grad(function(*inputs), leaves, seed)


def _seconds(call: Call, repeats: int) -> float:
    finish = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    finish()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    finish()
    return (time.perf_counter() - start) / repeats


def medians(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """Seconds per call. Contenders take turns, so that a drifting machine favours none."""
    turn = 0.02
    repeats = {}
    for name, call in calls.items():
        _seconds(call, 2)
        repeats[name] = math.ceil(turn / _seconds(call, 1))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            # An untimed call leaves the caches and the heap as this contender would.
            call()
            samples[name].append(_seconds(call, repeats[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def peak_bytes(call: Call) -> int:
    """The most that PyTorch's allocator holds for one call, results and workspace included."""
    call()
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def geometric_mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(list(ratios))
