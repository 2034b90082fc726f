"""Checks each operator's results, then measures it beside its peers. Prints Markdown tables."""

import argparse
import os
import platform
from pathlib import Path

import broadcasts
import cliffs
import cold_build
import fused
import instructions
import lattices
import layouts
import limits
import loops
import products
import shards
import specialists
import speed
import tensors
import torch
from measure import reuse_freed_memory
from report import Settings

SECTIONS = {
    "workloads": speed.workloads,
    "held-out": speed.held_out,
    "tuning": speed.tuning,
    "layouts": layouts.layouts,
    "broadcasts": broadcasts.broadcasts,
    "unusual": speed.unusual,
    "cliffs": cliffs.cliffs,
    "lattices": lattices.lattices,
    "specialists": specialists.specialists,
    "bandwidth": limits.bandwidth,
    "memory": limits.memory,
    "scaling": limits.scaling,
    "threads": limits.threads,
    "overhead": limits.overhead,
    "loops": loops.loops,
    "loops-held-out": loops.held_out,
    "loops-limits": loops.limits,
    "bare-products": products.bare_products,
    "products": products.fused_products,
    "products-limits": products.product_limits,
    "notation": tensors.notation,
    "options": tensors.options,
    "fuse-survey": fused.survey,
    "fuse-speed": fused.speed,
    "fuse-costs": fused.costs,
    "fuse-model": fused.language_model,
    "shards": shards.shards,
    "cuda-instructions": instructions.instructions,
    "cuda-builds": instructions.cuda_builds,
    "build": cold_build.cold_build,
}
GPU_SECTIONS = ("workloads", "bandwidth", "memory", "overhead", "cuda-builds")
CHARTED_SECTIONS = ("workloads", "held-out")


def describe_machine(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}"
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    level = os.environ.get("TORCH_OPS_ISA") or torch.backends.cpu.get_cpu_capability()
    return (
        f"{models[0] if models else platform.machine()}, {torch.get_num_threads()} threads, "
        f"{level.upper()}, PyTorch {torch.__version__}"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, help="default: all")
    parser.add_argument("--only", nargs="+", default=(), metavar="WORKLOAD")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=11, help="turns that each contender gets")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to try the script")
    parser.add_argument("--chart", type=Path, help="the PNG file to draw")
    parser.add_argument(
        "--default-allocator", action="store_true", help="let glibc return freed memory"
    )
    return parser.parse_args()


def main() -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces every start and stop
    arguments = parse_arguments()
    on_gpu = arguments.device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(arguments.device.index or 0)
    elif not arguments.default_allocator:
        reuse_freed_memory()
    torch.manual_seed(0)
    settings = Settings(arguments.rounds, tuple(arguments.only), arguments.quick, arguments.device)
    machine = describe_machine(arguments.device)
    print(machine, end="\n\n")

    charted = []
    for section in arguments.sections or (GPU_SECTIONS if on_gpu else SECTIONS):
        tables = [table for table in SECTIONS[section](settings) if table.rows]
        for table in tables:
            print(table.markdown(), flush=True)
        if tables and section in CHARTED_SECTIONS:
            charted.append((tables[0], tables[1]))
    if arguments.chart and charted:
        from chart import draw

        draw(charted, machine, arguments.chart)


if __name__ == "__main__":
    main()
