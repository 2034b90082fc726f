"""The flags that nvcc and the link of CUDA code need."""

import functools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .errors import BuildError
from .gpus import listed_targets, visible_targets
from .toolchain import identify, nvcc_remedy

_ARCHITECTURE_FLAG = re.compile(r"--?(arch|gencode|gpu-architecture|generate-code)\b")


@functools.cache
def _ask_nvcc(nvcc: str, identity: str) -> tuple[tuple[int, int], list[int]]:
    about, listed = (
        subprocess.run([nvcc, flag], capture_output=True, text=True, errors="replace").stdout
        for flag in ("--version", "--list-gpu-arch")
    )
    release = re.search(r"release (\d+)\.(\d+)", about)
    if release is None or "compute_" not in listed:
        raise BuildError(f"{nvcc} does not run, or is older than CUDA 11.1. {nvcc_remedy()}")
    return (int(release[1]), int(release[2])), [*map(int, re.findall(r"compute_(\d+)", listed))]


def describe_nvcc(nvcc: str) -> tuple[tuple[int, int], list[int]]:
    """Its release, and the architectures that it knows."""
    return _ask_nvcc(nvcc, json.dumps(identify([nvcc])))


def targets_of(nvcc: str, user_flags: Sequence[str]) -> list[str]:
    """Those of `TORCH_CUDA_ARCH_LIST`, or else of the visible GPUs. None if the flags choose."""
    chosen = any(map(_ARCHITECTURE_FLAG.match, user_flags))
    if chosen and not any(flag.endswith("native") for flag in user_flags):
        return []
    if not chosen and (listed := listed_targets()):
        return listed
    (major, minor), known = describe_nvcc(nvcc)
    return visible_targets(known, f"nvcc {major}.{minor}")


def architecture_flags(nvcc: str, user_flags: Sequence[str]) -> list[str]:
    return sorted(
        f"-gencode=arch=compute_{target.partition('_')[2]},code={target}"
        for target in targets_of(nvcc, user_flags)
    )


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
    """Naming the system's own folder would put it ahead of the C++ library's headers."""
    folder = _toolkit(nvcc) / "include"
    return [] if folder == Path("/usr/include") else ["-isystem", str(folder)]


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
    """Each nvcc has a newest GCC, so its own choice stands unless the user has made one."""
    if "NVCC_CCBIN" in os.environ or any(
        flag.startswith(("-ccbin", "--compiler-bindir")) for flag in user_flags
    ):
        return []
    if not os.environ.get("CXX", "").strip():
        if chosen := shutil.which((os.environ.get("CC", "").split() or [""])[-1]):
            return ["-ccbin", chosen]
        if shutil.which("gcc"):
            return []
    return ["-ccbin", [word for word in compiler if os.path.isabs(word)][-1]]
