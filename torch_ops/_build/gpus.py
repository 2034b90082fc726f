"""Which GPUs to build for. A target is "sm_90" for machine code, or "compute_90" for PTX."""

import ctypes
import os
import re
from collections.abc import Sequence

from .errors import BuildError

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver knows."""
    driver, version = _driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


def visible_gpus() -> list[int]:
    """Their architectures, as in sm_90. The driver is asked, since the host may be TensorFlow."""
    driver, count = _driver(), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = set()
    for number in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        driver.cuDeviceGet(ctypes.byref(device), number)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
        found.add(10 * major.value + minor.value)
    return sorted(found)


def target_for(gpu: int, known: Sequence[int], compiler: str) -> str:
    """A GPU that is newer than the compiler gets PTX, which its driver compiles further."""
    if gpu in known:
        return f"sm_{gpu}"
    if older := [architecture for architecture in known if architecture < gpu]:
        return f"compute_{max(older)}"
    raise BuildError(
        f"{compiler} builds for sm_{min(known)} and later, but this GPU is sm_{gpu}. "
        f"It needs CUDA {12 if gpu >= 50 else 11 if gpu >= 35 else 10}: install a PyTorch that is built for that, and "
        "for .cu files its toolkit too."
    )


def listed_targets() -> list[str]:
    """Those of `TORCH_CUDA_ARCH_LIST`; none if that asks for the visible GPUs."""
    setting = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    targets = []
    for architecture in setting.replace(";", " ").split() if setting != "native" else ():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", architecture)
        if match is None:
            return _named_targets(setting)
        targets += [f"{kind}_{match[1]}{match[2]}" for kind in ("sm", "compute")[: 1 + bool(match[3])]]
    return sorted(set(targets))


def _named_targets(setting: str) -> list[str]:
    """Names such as `Ampere` are left to PyTorch, whose module takes a while to import."""
    from torch.utils.cpp_extension import _get_cuda_arch_flags

    try:
        return [flag.rpartition("=")[2] for flag in _get_cuda_arch_flags()]
    except ValueError as error:
        raise BuildError(
            f'TORCH_CUDA_ARCH_LIST must look like "8.0;9.0+PTX", but is {setting!r}: {error}'
        ) from None


def visible_targets(known: Sequence[int], compiler: str) -> list[str]:
    if gpus := visible_gpus():
        return sorted({target_for(gpu, known, compiler) for gpu in gpus})
    raise BuildError(
        "found no GPU to build CUDA code for. Name the architectures in "
        'TORCH_CUDA_ARCH_LIST, as in TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX".'
    )
