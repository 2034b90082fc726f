"""What each format calls the kernels of the benchmark's operators and of random programs.

It needs the package of `format_1/broad` on the path, which holds those formulas as they were.
"""

import hashlib

import torch_ops as to
from torch_ops._core.loader import _C, RUNTIME_FOLDER

RANDOM_PROGRAMS = 300


def file_in(folder):
    """The keys depend on the order in which the runtime's C++ compiler evaluates arguments."""
    is_clang = b"clang version" in (RUNTIME_FOLDER / "libtorch_ops.so").read_bytes()
    return folder / f"keys_{'clang' if is_clang else 'gcc'}.txt"


def operators():
    from broad.programs import random_program
    from broad.wide import BENCHMARKS

    lib = to.Library("keyed")
    yield from (workload.define(lib) for workload in BENCHMARKS.values())
    yield from (random_program(seed).define(lib) for seed in range(RANDOM_PROGRAMS))


def line(definition, key_of):
    """The name, the hash that graphs hold, and a digest of the keys up to second order."""
    keys = sorted(map(key_of, _C.list_kernels(definition, "cpu", ["float32"], 2, True)))
    digest = hashlib.sha256(" ".join(keys).encode()).hexdigest()
    return f"{definition.name} {definition.hash[:12]} {len(keys)} {digest[:12]}\n"


def record(folder):
    """Only the release that wrote format 1 can do this."""
    lines = [line(op._definition, lambda spec: spec.key) for op in operators()]
    file_in(folder).write_text("".join(lines))


def fingerprints():
    definitions = (op._definition for op in operators())
    return "".join(f"{d.name} {d.hash[:12]} {d.fingerprint[:12]}\n" for d in definitions)
