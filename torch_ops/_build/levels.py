"""The instruction-set levels that kernels are built for."""

import functools
import os
import platform
from dataclasses import dataclass

from .errors import BuildError


@dataclass(frozen=True)
class Level:
    name: str
    flags: tuple[str, ...]


_AVX2 = ("-mavx2", "-mfma", "-mf16c")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq")
_LEVELS_BY_MACHINE = {
    # Naming the baseline overrides a compiler that was configured for a newer CPU.
    "x86_64": (
        Level("avx512", ("-march=x86-64", *_AVX512)),
        Level("avx2", ("-march=x86-64", *_AVX2)),
        Level("sse2", ("-march=x86-64",)),
    ),
    "aarch64": (Level("neon", ("-march=armv8-a",)),),
}

# This architecture's levels, best first. A CPU that runs one runs all that follow it.
LEVELS = _LEVELS_BY_MACHINE.get(platform.machine(), ())


def usable_levels() -> tuple[Level, ...]:
    """The levels that this CPU runs and that `TORCH_OPS_ISA` allows, best first."""
    import torch

    if not LEVELS:
        raise BuildError(f"kernels are built for x86-64 and aarch64, not {platform.machine()}")
    names = [level.name for level in LEVELS]
    cap = os.environ.get("TORCH_OPS_ISA", "").lower() or names[0]
    if cap not in names:
        raise BuildError(f"TORCH_OPS_ISA must be one of {', '.join(names)}, but is {cap!r}")
    # PyTorch asks the CPU itself, which is also right under an emulator or Valgrind.
    capability = torch.backends.cpu.get_cpu_capability().lower()
    best = capability if capability in names else names[-1]
    return LEVELS[max(names.index(cap), names.index(best)) :]


def best_level() -> Level:
    return usable_levels()[0]


@functools.cache
def describe_cpu() -> list[str]:
    """Everything that `-march=native` can depend on."""
    facts = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU ")
    with open("/proc/cpuinfo") as processors:
        return sorted({line for line in processors if line.startswith(facts)})
