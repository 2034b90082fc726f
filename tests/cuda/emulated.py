"""Runs a module in a process where operators on CPU tensors run their CUDA source, emulated.

    python -m tests.cuda.emulated races pytest tests/formulas/test_reductions.py

The first argument is one of MODES.
"""

import ctypes
import os
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from torch_ops._build import BuildRequest, build_library
from torch_ops._core.loader import _C
from torch_ops._kernels import requests
from torch_ops._kernels.builder import Builder, building_with

ROOT = Path(__file__).resolve().parents[2]
EMULATION = Path(__file__).resolve().with_name("emulation")

# Spelled so that the link does not get it: emulation/races.cpp supplies the hooks.
RACES = ["--sanitize=thread"]
SANITIZERS = [
    "-fsanitize=address,signed-integer-overflow,shift,integer-divide-by-zero,float-cast-overflow",
    "-fsanitize=alignment",
    "-fno-sanitize-recover=all",
]
MODES = {
    "plain": [],
    "fast": ["-O2"],
    "races": RACES,
    "sanitized": SANITIZERS,
    "sanitized-64-bit": SANITIZERS,
}
# A GPU's integers do not wrap.
KERNEL_FLAGS = ["-O0", "-fno-wrapv", "-include", "cuda_runtime.h"]
EXPORT = """
extern "C" __attribute__((visibility("default"))) const emulation::Kernel emulated_{name} = {{
    {{&__ehdr_start, &_end}},
    [](void* all) {{ emulation::unpack(torch_ops::detail::cuda::of_{name}::{name}, all); }},
    {strides}}};
"""


def load_driver():
    """Stands in for NVIDIA's driver, in this process from now on."""
    request = BuildRequest(
        "emulation",
        sources=sorted(EMULATION.glob("*.cpp")),
        cflags=["-fvisibility=default"],
        ldflags=["-Wl,-soname,libcuda.so.1"],
    )
    driver = ctypes.CDLL(build_library(request), ctypes.RTLD_GLOBAL)
    for function in (driver.emulate_entry, driver.first_entry):
        function.argtypes, function.restype = [ctypes.c_void_p], ctypes.c_void_p
    return driver


def as_cpp(text, folders, files):
    """Hand-written CUDA in C++'s syntax. Adds the files that it includes to `files`, likewise."""

    def include(match):
        paths = [Path(folder, match[1]) for folder in folders]
        path = next(filter(Path.exists, paths), None)
        name = f"included_{Path(match[1]).name}.h" if path else match[1]
        if path and name not in files:
            files[name] = ""
            files[name] = as_cpp(path.read_text(), [path.parent, *folders], files)
        return f'#include "{name}"'

    launch = r"emulation::launcher([](auto... arguments) { \1(arguments...); }, \2)"
    text = re.sub(r"([\w:]+(?:<[^<>]*>)?)<<<(.*?)>>>", launch, text, flags=re.DOTALL)
    return re.sub(r'#include "(.+)"', include, text)


class Emulator(Builder):
    """Builds each operator's CUDA source for the CPU, if it has one."""

    def __init__(self, flags, is_wide=False):
        self.driver = load_driver()
        self.flags, self.is_wide = [*KERNEL_FLAGS, *flags], is_wide
        self.sources, self.libraries = [], []
        self.count = 0

    def edit(self, text):
        return text.replace("Index = int32_t", "Index = int64_t") if self.is_wide else text

    def compile_for_gpu(self, spec, text, gpu):
        """The stand-in driver takes the path of a library for a cubin."""
        self.sources.append(text := self.edit(text))
        for name, code in re.findall(r"^namespace of_(\w+) (.*?)^}  //", text, re.DOTALL | re.M):
            strides = "Tile<" in code or ("Index = int64_t" in text and "is_in_row" not in code)
            text += EXPORT.format(name=name, strides=int(strides))
        files = {"kernel.cpp": text}
        request = BuildRequest(spec.name, files, cflags=self.flags, include_paths=[EMULATION])
        return os.fsencode(build_library(request))

    def handwritten_entry(self, spec):
        request = requests.build_request([spec])
        folders = [Path(request.origin or "", folder) for folder in ("", *request.include_paths)]
        files, linked = {}, [path for path in request.sources if Path(path).suffix == ".cu"]
        texts = {Path(path).name: f'#include "{path}"' for path in linked}
        for name, text in {**request.generated, **texts}.items():
            files[name.replace(".cu", ".cpp")] = as_cpp(text, folders, files)
        request = replace(
            request,
            generated=files,
            sources=[source for source in request.sources if source not in linked],
            cflags=[*request.cflags, *self.flags],
            include_paths=[EMULATION, *request.include_paths],
            cuda=False,
        )
        return self.entry_of(request)

    def entry_of(self, request):
        self.libraries.append(ctypes.CDLL(build_library(request)))
        get_manifest = self.libraries[-1].torch_ops_get_manifest
        get_manifest.restype = ctypes.c_void_p
        return self.driver.first_entry(get_manifest())

    def build(self, spec):
        if "cuda" not in requests.implementation_of(spec.definition).devices():
            return super().build(spec)
        self.count += 1
        make = self.cuda_entry if spec.definition.is_formula else self.handwritten_entry
        _C.add_kernel(spec.key, self.driver.emulate_entry(make(spec.on("cuda"))))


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
    emulator = Emulator(MODES[mode], is_wide="64-bit" in mode)
    # A report is written just before the process ends, so pytest must not hold it back.
    sys.argv = [module, *(["--capture=sys"] if module == "pytest" else []), *arguments]
    try:
        with building_with(emulator):
            runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        print(f"emulated {emulator.count} kernels")


if __name__ == "__main__":
    main(*sys.argv[1:])
