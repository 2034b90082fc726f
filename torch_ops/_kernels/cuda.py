"""A formula's CUDA kernels: built one by one as calls need them, or all at once for a wheel."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .._build import render
from .._build.device import build_device_code, device_compiler
from .._build.gpus import listed_targets, target_for, visible_targets
from .._build.ninja import job_count
from .._core.loader import _C

Kernel = tuple[str, str]  # its name and its code


def describe(spec: _C.KernelSpec) -> str:
    return f"{spec.name} on {', '.join(spec.dtypes)}\n\n{spec.describe()}"


def device_source(
    name: str, kernels: Sequence[Kernel], is_narrow: bool = True, comment: str = ""
) -> str:
    index = "int32_t" if is_narrow else "int64_t"
    return render("cuda_kernel.cu.jinja", name=name, kernels=kernels, index=index, comment=comment)


def whole_source(spec: _C.KernelSpec) -> str:
    return device_source(spec.name, _C.LaunchPlan(spec).kernels, comment=describe(spec))


def build_for_gpu(name: str, text: str, gpu: int, verbose: bool = False) -> bytes:
    compiler = device_compiler()
    target = target_for(gpu, compiler.architectures, compiler.name)
    return build_device_code(name, text, target, verbose)


def wheel_targets() -> list[str]:
    """Machine code comes before PTX, and the newest first."""
    compiler = device_compiler()
    targets = listed_targets() or visible_targets(compiler.architectures, compiler.name)
    return sorted(targets, key=lambda target: (target[0] == "s", _number(target)), reverse=True)


def _number(target: str) -> int:
    return int(re.sub(r"\D", "", target))


def embedded_source(specs: Sequence[_C.KernelSpec], entries: str, verbose: bool) -> str:
    """C++ that holds the plans and their device code, and needs no CUDA header or library."""

    def embed(spec: _C.KernelSpec) -> dict[str, object]:
        plan = _C.LaunchPlan(spec)
        texts = [device_source(spec.name, plan.kernels, is_narrow) for is_narrow in (True, False)]
        images = [
            {
                "number": _number(target),
                "is_ptx": target.startswith("compute"),
                "is_exact": target.endswith("a"),
                "codes": [build_device_code(spec.name, text, target, verbose) for text in texts],
            }
            for target in targets
        ]
        return {"comment": describe(spec), "plan": plan, "images": images}

    targets = wheel_targets()
    with ThreadPoolExecutor(job_count()) as pool:
        return render("cuda_wheel.cpp.jinja", kernels=list(pool.map(embed, specs)), entries=entries)
