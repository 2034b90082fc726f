"""The flags that nvcc and the link of CUDA code need."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .errors import BuildError

_ARCHITECTURE_FLAG = re.compile(r"--?(arch|gencode|gpu-architecture|generate-code)\b")


def _visible_architectures() -> list[str]:
    import torch

    found = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    return [f"{major}.{minor}" for major, minor in sorted(found)]


def architecture_flags(user_flags: Sequence[str]) -> list[str]:
    """The `-gencode` flags for `TORCH_CUDA_ARCH_LIST`, or else for the visible GPUs."""
    chosen = any(map(_ARCHITECTURE_FLAG.match, user_flags))
    if chosen and not any(flag.endswith("native") for flag in user_flags):
        return []
    setting = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    architectures = (
        _visible_architectures()
        if chosen or setting in ("", "native")
        else setting.replace(";", " ").split()
    )
    if not architectures:
        raise BuildError(
            "found no GPU to build CUDA code for. Name the architectures in "
            'TORCH_CUDA_ARCH_LIST, as in TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX".'
        )
    flags = []
    for architecture in architectures:
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", architecture)
        if match is None:
            return _named_architecture_flags(setting)
        number = match[1] + match[2]
        flags.append(f"-gencode=arch=compute_{number},code=sm_{number}")
        if match[3]:
            flags.append(f"-gencode=arch=compute_{number},code=compute_{number}")
    return sorted(set(flags))


def _named_architecture_flags(setting: str) -> list[str]:
    """Names such as `Ampere` are left to PyTorch, whose module takes a while to import."""
    from torch.utils.cpp_extension import _get_cuda_arch_flags

    try:
        return list(_get_cuda_arch_flags())
    except ValueError as error:
        raise BuildError(
            f'TORCH_CUDA_ARCH_LIST must look like "8.0;9.0+PTX", but is {setting!r}: {error}'
        ) from None


def _toolkit(nvcc: str) -> Path:
    beside = Path(nvcc).resolve().parent.parent
    if (beside / "include" / "cuda_runtime.h").exists():
        return beside
    # `nvcc` may be a wrapper script outside the toolkit. A dry run prints the real one's folder.
    command = [nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]
    settings = subprocess.run(command, capture_output=True).stderr
    here = re.search(rb"^#\$ _HERE_=(.+)$", settings, re.MULTILINE)
    return Path(os.fsdecode(here[1])).resolve().parent if here else beside


def toolkit_cflags(nvcc: str) -> list[str]:
    return ["-isystem", str(_toolkit(nvcc) / "include")]


def toolkit_ldflags(nvcc: str, shared_runtime: bool) -> list[str]:
    """A kernel carries its own CUDA runtime, so that it loads beside any build of PyTorch.

    Code that calls PyTorch's C++ API shares PyTorch's instead, and with it the last error.
    """
    folders = [path for name in ("lib64", "lib") if (path := _toolkit(nvcc) / name).is_dir()]
    flags = [f"-L{folder}" for folder in folders]
    if not shared_runtime:
        return [*flags, "-lcudart_static", "-ldl", "-lrt", "-lpthread"]
    search = [word for folder in folders for word in ("-Xlinker", f"-rpath={folder}")]
    # NVIDIA's wheels have only the versioned name.
    names = sorted(file.name for folder in folders for file in folder.glob("libcudart.so*"))
    return [*flags, *search, f"-l:{names[0]}" if names else "-lcudart"]


def host_compiler_flags(compiler: Sequence[str], user_flags: Sequence[str]) -> list[str]:
    """Has nvcc use the compiler that builds the rest, without any launcher before it."""
    if "NVCC_CCBIN" in os.environ or any(
        flag.startswith(("-ccbin", "--compiler-bindir")) for flag in user_flags
    ):
        return []
    return ["-ccbin", [word for word in compiler if os.path.isabs(word)][-1]]
