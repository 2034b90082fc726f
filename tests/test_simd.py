"""The vectors and vector math of CPU kernels, driven through the C++ programs in simd/."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import torch_ops as to

ROOT = Path(__file__).resolve().parent.parent
FLAGS = [
    *("-std=c++17", "-O2", "-ffp-contract=off", "-fwrapv", "-fno-math-errno"),
    *("-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror", f"-I{to.include_path()}"),
]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
EXACT = {"abs", "floor", "ceil", "round", "sign", "minimum", "maximum"}

# The compiler command, and the CPU capabilities or the emulator that can run its output.
TARGETS = {
    "sse2": (["g++"], ["DEFAULT", "AVX2", "AVX512"]),
    "avx2": (["g++", *AVX2], ["AVX2", "AVX512"]),
    "avx512": (["g++", *AVX512], ["AVX512"]),
    "clang-avx2": (["clang++", *AVX2], ["AVX2", "AVX512"]),
    "clang-sse2": (["clang++"], ["DEFAULT", "AVX2", "AVX512"]),
    "clang-avx512": (["clang++", *AVX512], ["AVX512"]),
    "gcc11-avx2": (["g++-11", *AVX2], ["AVX2", "AVX512"]),
    "64-bytes-on-avx2": (
        ["clang++", *AVX2, "-DTORCH_OPS_REGISTER_BYTES=64", "-Wno-psabi"],
        ["AVX2", "AVX512"],
    ),
    "neon": (["aarch64-linux-gnu-g++", "-static"], "qemu-aarch64"),
    "clang-neon": (["clang++", "--target=aarch64-linux-gnu", "-static"], "qemu-aarch64"),
}
QUICK = {"sse2", "avx2", "avx512", "clang-avx2"}


@pytest.fixture(
    params=[pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in TARGETS]
)
def run_program(request, tmp_path):
    compiler, runs_on = TARGETS[request.param]
    emulator = [runs_on] if isinstance(runs_on, str) else []
    # Clang takes the libraries for aarch64 from GCC's cross compiler.
    needed = [*emulator, "aarch64-linux-gnu-g++"] if emulator else []
    if platform.machine() == "aarch64":
        if not emulator:
            pytest.skip("needs an x86-64 machine")
        emulator, needed = ["env"], []
    for tool in [compiler[0], *needed]:
        if shutil.which(tool) is None:
            pytest.skip(f"needs {tool}")

    def run(name, *arguments):
        program = tmp_path / name
        source = ROOT / "tests" / "simd" / f"{name}.cpp"
        subprocess.run([*compiler, *FLAGS, source, "-o", program], check=True)
        if not emulator and torch.backends.cpu.get_cpu_capability() not in runs_on:
            pytest.skip("it compiles, but this CPU cannot run it")
        result = subprocess.run([*emulator, program, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_integers_masks_and_memory_agree_with_plain_cpp(run_program):
    assert run_program("lanes_test") == ""


def test_real_functions_are_within_four_ulp_of_a_wider_float(run_program):
    lines = run_program("accuracy_test", "100000").splitlines()
    assert len(lines) == 2 * 28
    for line in lines:
        name, _, error, *_ = line.split()
        assert float(error) <= (0 if name in EXACT else 4), line
