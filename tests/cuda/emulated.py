"""Runs a module in a process where formulas on CPU tensors run their CUDA source, emulated.

    python -m tests.cuda.emulated races pytest tests/formulas/test_reductions.py

The first argument is one of MODES.
"""

import ctypes
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from torch_ops._build import BuildRequest, build_library
from torch_ops._kernels.builder import Builder, building_with
from torch_ops._kernels.generated import GeneratedKernel, entries, function_names

ROOT = Path(__file__).resolve().parents[2]
EMULATION = Path(__file__).resolve().with_name("emulation")

# Spelled so that the link does not get it: emulation/races.cpp supplies the hooks.
RACES = ["--sanitize=thread"]
SANITIZERS = [
    "-fsanitize=address,signed-integer-overflow,shift,integer-divide-by-zero,float-cast-overflow",
    "-fno-sanitize-recover=all",
]
WIDE = ["-DTORCH_OPS_NARROW_BOUND=0"]
MODES = {
    "fast": ["-O2"],
    "races": RACES,
    "sanitized": SANITIZERS,
    "sanitized-64-bit": SANITIZERS + WIDE,
}
# Few blocks, so that small tensors take several strides of the grid. A GPU's integers do not wrap.
KERNEL_FLAGS = ["-O0", "-DTORCH_OPS_MOST_BLOCKS=3", "-fno-wrapv", "-include", "cuda_runtime.h"]


def cuda_request_for_cpu(spec, function="{}"):
    """The build of the kernel's CUDA form, which the runtime will take for its CPU one."""
    on_cuda = [spec.on("cuda")]
    exported = entries([spec], [function.format(*function_names(on_cuda))])
    return GeneratedKernel().request_with_entries(on_cuda, exported)


class Emulator(Builder):
    """Builds each formula's CUDA source for the CPU."""

    def __init__(self, flags):
        runtime = BuildRequest(
            "emulation", sources=sorted(EMULATION.glob("*.cpp")), cflags=["-fvisibility=default"]
        )
        ctypes.CDLL(build_library(runtime), ctypes.RTLD_GLOBAL)
        self.flags = flags
        self.count = 0

    def request(self, spec):
        if not spec.definition.is_formula:
            return super().request(spec)
        self.count += 1
        request = cuda_request_for_cpu(spec, "emulation::as_on_gpu<::{}>")
        return replace(
            request,
            generated={"kernel.cpp": request.generated["kernel.cu"]},
            cflags=KERNEL_FLAGS + self.flags,
            include_paths=[EMULATION],
        )


def environment_for(mode):
    """Fresh memory holds junk, so an output that is not written shows."""
    launcher = ["ccache"] if shutil.which("ccache") else []
    compiler = " ".join([*launcher, "g++"])
    if "sanitized" not in mode:
        return {"CXX": compiler, "MALLOC_PERTURB_": "1"}
    preloaded = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {
        "CXX": compiler,
        "LD_PRELOAD": " ".join(preloaded),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_fill_byte=255:"
        "max_malloc_fill_size=1000000000:detect_stack_use_after_return=0",
    }


def run(mode, module, *arguments):
    """Runs the module in a new process. Returns its exit status and what it printed."""
    process = subprocess.run(
        [sys.executable, "-m", __spec__.name, mode, module, *map(str, arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return process.returncode, process.stdout


def main(mode, module, *arguments):
    environment = environment_for(mode)
    if not environment.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | environment)
    os.environ.pop("LD_PRELOAD", None)  # compilers need no sanitizer
    emulator = Emulator(MODES[mode])
    # A report is written just before the process ends, so pytest must not hold it back.
    sys.argv = [module, *(["--capture=sys"] if module == "pytest" else []), *arguments]
    try:
        with building_with(emulator):
            runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        print(f"emulated {emulator.count} kernels")


if __name__ == "__main__":
    main(*sys.argv[1:])
