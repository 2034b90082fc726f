"""Our CUDA kernels beside Triton's, with no GPU: sm_90 instructions, registers and bytes moved.

It needs Triton, whose wheel also has the disassembler.
"""

import importlib.util
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from report import Settings, Table
from workloads import WORKLOADS

import torch_ops as to
from torch_ops._core.loader import _C
from torch_ops._kernels.cuda import build_for_gpu, device_source

DTYPES = {"swiglu": "bfloat16", "rms_norm": "bfloat16", "heat": "float32"}
ELEMENTS_IN_A_THREAD = {"bfloat16": 8, "float32": 4}


@dataclass(frozen=True)
class Counts:
    instructions: int  # up to the last exit; what follows is for rare cases, such as a denormal
    bytes_moved: int  # to and from global memory, by one thread
    registers: int
    spilled_bytes: int


def count(cubin: bytes) -> Counts:
    import triton

    tools = Path(triton.__file__).parent / "backends/nvidia/bin"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        code = subprocess.check_output([tools / "nvdisasm", "-c", file.name], text=True)
        usage = subprocess.check_output([tools / "cuobjdump", "-res-usage", file.name], text=True)
    names = re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@\S+ )?(\S+)", code)
    names = names[: len(names) - names[::-1].index("EXIT")]
    bits = [re.search(r"\.[US]?(\d+)\b", name) for name in names if name[:3] in ("LDG", "STG")]
    registers, stack = re.findall(r"(?:REG|STACK):(\d+)", usage)
    moved = sum(int(width[1]) // 8 if width else 4 for width in bits)
    return Counts(sum(name != "NOP" for name in names), moved, int(registers), int(stack))


def plans_of(name: str, dtype: str) -> list[_C.LaunchPlan]:
    """Of the forward and of the backward."""
    op = WORKLOADS[name].define(to.Library("benchmark_instructions"))
    return [*map(_C.LaunchPlan, _C.list_kernels(op._definition, "cuda", [dtype], 1, False)[:2])]


def first_forms(plan: _C.LaunchPlan) -> list[tuple[str, str]]:
    """The kernels that aligned rows of a usual length take. The next form follows each."""
    earlier = ["", *(name for name, _ in plan.kernels)]
    return [k for k, name in zip(plan.kernels, earlier) if not name.endswith(("rows", "packs"))]


def build(name: str, kernel: tuple[str, str]) -> bytes:
    return build_for_gpu(name, device_source(name, [kernel]), 90)


def instructions(settings: Settings) -> Iterator[Table]:
    if not importlib.util.find_spec("triton"):
        return
    from triton_kernels import compile_for_sm_90

    columns = [
        "workload",
        "Triton",
        "ours",
        "ratio",
        "bytes: Triton",
        "ours",
        "registers",
        "spills",
    ]
    table = Table("Instructions and bytes for each element of a forward", columns)
    for name, dtype in DTYPES.items():
        (kernel,) = first_forms(plans_of(name, dtype)[0])
        ours = count(build(name, kernel))
        cubin, their_elements = compile_for_sm_90(name)
        theirs, elements = count(cubin), ELEMENTS_IN_A_THREAD[dtype]
        each = [theirs.instructions / their_elements, ours.instructions / elements]
        moved = [theirs.bytes_moved / their_elements, ours.bytes_moved / elements]
        resources = [str(ours.registers), str(ours.spilled_bytes)]
        table.rows.append([f"{name}, {dtype}", *each, each[1] / each[0], *moved, *resources])
    yield table


def cuda_builds(settings: Settings) -> Iterator[Table]:
    table = Table("Cold build of a forward and a backward for sm_90", ["workload", "kernels", "s"])
    for name in settings.only or WORKLOADS:
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, TORCH_OPS_CACHE_DIR=folder),
        ):
            start = time.perf_counter()
            kernels = [k for plan in plans_of(name, "float32") for k in first_forms(plan)]
            for kernel in kernels:
                build(name, kernel)
            table.rows.append([name, str(len(kernels)), time.perf_counter() - start])
    yield table
