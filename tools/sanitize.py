"""`make sanitize`: runs the compiler's C++ tests, then generated kernels, under ASan and UBSan.

Arguments go to pytest, in place of the default choice of tests.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from torch_ops._build import native
from torch_ops._build.toolchain import find_compiler, is_gcc

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build" / "sanitize"
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]
KERNEL_TESTS = ["tests/formulas"]


def run_compiler_tests() -> None:
    """Each file of tests/cpp is a program that fails by its exit status."""
    flags = ["-O1", "-std=c++17", "-D_GLIBCXX_ASSERTIONS", *SANITIZE]
    compiler = native.compile_steps(native.sources_of("compiler"), flags)
    tests = native.compile_steps(sorted(map(str, (ROOT / "tests/cpp").glob("*.cpp"))), flags)
    programs = [
        native.link_step(Path(test.inputs[0]).stem, [test, *compiler], [*SANITIZE, "-pthread"])
        for test in tests
    ]
    native.build_incrementally(FOLDER, [*compiler, *tests, *programs])
    for program in programs:
        print(f"== {program.output}", flush=True)
        subprocess.run([FOLDER / program.output], check=True)


def run_kernel_tests(arguments: list[str]) -> None:
    compiler = find_compiler()
    if not is_gcc(compiler):
        sys.exit("kernels are sanitised with GCC's run-time libraries: set CXX=g++")
    # ASan must be loaded first, and finds the C++ exception functions only if they are there.
    preloaded = [
        subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "CXX": shlex.join(["env", "-u", "LD_PRELOAD", *compiler, *SANITIZE]),
        "LD_PRELOAD": " ".join(preloaded),
        # Python frees little at exit, and tests ask for impossible allocations on purpose.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "TORCH_OPS_CACHE_DIR": str(FOLDER / "cache"),
    }
    # A report is written just before the process ends, so pytest must not hold it back.
    command = [sys.executable, "-m", "pytest", "--capture=sys", *arguments]
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)


if __name__ == "__main__":
    try:
        run_compiler_tests()
        run_kernel_tests(sys.argv[1:] or KERNEL_TESTS)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed with status {error.returncode}")
