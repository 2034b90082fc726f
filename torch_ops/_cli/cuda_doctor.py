"""The doctor's checks of CUDA. Each returns what it found, or raises with the remedy."""

import ctypes
import time

from .._build import BuildError, BuildRequest, load_library
from .._build.cache import is_set
from .._build.cuda import describe_nvcc
from .._build.device import build_device_code, device_compiler
from .._build.gpus import driver_version, target_for, visible_gpus
from .._build.pytorch import pytorch_cuda_version
from .._build.toolchain import find_nvcc, nvcc_remedy
from .cache import empty_cache

Version = tuple[int, int]

_DEVICE_PROBE = """#include <torch_ops/detail/cuda.h>
extern "C" __global__ void probe(float* x) { *x = torch_ops::detail::cuda::sigmoid(*x); }
"""
_SOURCE_PROBE = """#include <torch_ops/kernel.h>
__global__ void probe(torch_ops::View<float, 0> x) { torch_ops::atomic_add(x(), 1); }
"""


def _text(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def gpus() -> str:
    driver, found, wanted = driver_version(), visible_gpus(), pytorch_cuda_version()
    if driver is None or not found:
        raise BuildError("found no NVIDIA driver" if driver is None else "the driver shows no GPU")
    about = f"{', '.join(f'sm_{gpu}' for gpu in found)}, with a driver for CUDA {_text(driver)}"
    if wanted is None:
        raise BuildError(f"{about}, but this PyTorch is for the CPU alone. Install one for CUDA.")
    if int(wanted.partition(".")[0]) > driver[0]:
        raise BuildError(
            f"{about}, but PyTorch needs CUDA {wanted}. "
            f"Upgrade the driver, or install a PyTorch for CUDA {driver[0]}."
        )
    return about


def _targets(name: str, version: Version, known: list[int]) -> list[str]:
    """Without a GPU, the oldest that the compiler knows."""
    targets = [target_for(gpu, known, name) for gpu in visible_gpus() or [min(known)]]
    driver = driver_version() or version
    # Machine code runs on any driver of its major version. PTX needs one at least as new.
    has_ptx = any(target.startswith("compute") for target in targets)
    if version[0] > driver[0] or (has_ptx and version > driver):
        raise BuildError(
            f"{name} is newer than the driver, which knows CUDA {_text(driver)}. "
            f"Upgrade the driver, or install the compiler of CUDA {_text(driver)}."
        )
    return targets


def _run_formula() -> None:
    import torch

    from .._library import Library

    @Library("torch_ops_doctor").formula
    def doubled(x):  # type: ignore[no-untyped-def]
        return 2 * x

    try:
        is_right = doubled(torch.ones(9, device="cuda")).tolist() == [2] * 9
    except RuntimeError as error:
        raise BuildError(f"a trial kernel did not run: {error}") from None
    if not is_right:
        raise BuildError("a trial kernel gave a wrong result. Please report this.")


def formulas() -> str:
    import torch

    compiler = device_compiler()
    targets = _targets(compiler.name, compiler.version, compiler.architectures)
    about = f"{compiler.name}, {compiler.path}"
    if is_set("TORCH_OPS_NO_JIT"):
        return about
    with empty_cache():
        start = time.perf_counter()
        for target in targets:
            build_device_code("a trial kernel", _DEVICE_PROBE, target)
        about += f"; built for {', '.join(targets)} in {time.perf_counter() - start:.2f} s"
        if torch.cuda.is_available():
            _run_formula()
    return about + (", and ran" if torch.cuda.is_available() else "")


def sources() -> str:
    nvcc = find_nvcc()
    version, known = describe_nvcc(nvcc)
    name, wanted = f"nvcc {_text(version)}", pytorch_cuda_version()
    target = _targets(name, version, known)[0]
    if wanted is not None and int(wanted.partition(".")[0]) != version[0]:
        raise BuildError(
            f"{nvcc} is {name}, but PyTorch was built with CUDA {wanted}, so aten=True and "
            f"to.load would mix two releases. {nvcc_remedy()}"
        )
    if is_set("TORCH_OPS_NO_JIT"):
        return f"{name}, {nvcc}"
    request = BuildRequest("probe", {"probe.cu": _SOURCE_PROBE}, cuda_cflags=[f"-arch={target}"])
    try:
        with empty_cache():
            load_library(request, ctypes.CDLL)
    except BuildError as error:
        if "unsupported" not in str(error):
            raise
        raise BuildError(
            f"{error}\nSet CC or NVCC_CCBIN to a compiler that {name} takes."
        ) from None
    return f"{name}, {nvcc}; built for {target}"
