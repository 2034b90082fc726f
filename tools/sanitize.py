"""`make sanitize`: runs tests with the compiler, the runtime and the kernels under ASan and UBSan.

It rebuilds the checkout that it imports, so make runs it in a copy. Arguments go to pytest, in
place of the default choice of tests.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from torch_ops._build import native
from torch_ops._build.toolchain import find_compiler, is_gcc

ROOT = Path(__file__).resolve().parent.parent

# Checking virtual calls would need type information that PyTorch does not export.
SANITIZE = [
    "-fsanitize=address,undefined",
    "-fno-sanitize=vptr",
    "-fno-sanitize-recover=all",
    "-g1",
]
# The page on debugging reads outside a tensor on purpose.
TESTS = ["tests/formulas", "tests/test_schedules.py", "-k", "not debugging.md", "-n", "auto"]


def main(arguments: list[str]) -> int:
    compiler = find_compiler()
    if not is_gcc(compiler):
        sys.exit("the sanitizers are loaded from GCC's run-time libraries: set CXX=g++")
    os.environ["TORCH_OPS_NATIVE_FLAGS"] = " ".join([*SANITIZE, "-O1", "-D_GLIBCXX_ASSERTIONS"])
    native.main([])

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
        "TORCH_OPS_CACHE_DIR": str(ROOT / "build" / "test-cache"),
        "PYTHONPATH": str(ROOT),
    }
    # A report is written just before the process ends, so pytest must not hold it back.
    command = [sys.executable, "-m", "pytest", "--capture=sys", *(arguments or TESTS)]
    return subprocess.call(command, cwd=ROOT, env=os.environ | environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
