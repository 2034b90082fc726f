"""The time from a definition to its first gradient, against load_inline of a one-line extension.

Each figure comes from a new process with empty caches, and leaves out the imports.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from recurrent import RECURRENT
from report import Settings, Table, operator
from torch.utils.cpp_extension import load_inline
from workloads import WORKLOADS


def seconds_in_new_process(name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "TORCH_OPS_CACHE_DIR": folder,
            "TORCH_EXTENSIONS_DIR": folder,
            "CCACHE_DISABLE": "1",
            # load_inline looks for ninja on PATH only.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        command = [sys.executable, __file__, name]
        return float(subprocess.check_output(command, env=environment, text=True).split()[-1])


def cold_build(settings: Settings) -> Iterator[Table]:
    peer = seconds_in_new_process("load_inline")
    columns = ["workload", "ours, s", "load_inline / ours"]
    table = Table("Cold build, forward + backward", columns, [], f"load_inline took {peer:.1f} s.")
    for name in settings.chosen(WORKLOADS | RECURRENT):
        ours = statistics.median(seconds_in_new_process(name) for _ in range(3))
        table.rows.append([name, ours, peer / ours])
    yield table


def _time_build(name: str) -> float:
    if name == "load_inline":
        start = time.perf_counter()
        source = "torch::Tensor twice(torch::Tensor x) { return x + x; }"
        load_inline("one_line", source, functions=["twice"])
        return time.perf_counter() - start
    workload = (WORKLOADS | RECURRENT)[name]
    if name in RECURRENT:
        arguments = workload.make(*workload.small)
    else:
        arguments = [torch.randn(shape, requires_grad=True) for shape in workload.small]
    inputs = [x for x in arguments if torch.is_tensor(x) and x.requires_grad]
    # PyTorch's first backward with a given gradient imports SymPy, whoever made the graph.
    torch.autograd.grad(inputs[0].sin(), inputs[0], inputs[0].detach())
    start = time.perf_counter()
    result = operator(workload)(*arguments)
    torch.autograd.grad(result, inputs, torch.ones_like(result))
    return time.perf_counter() - start


if __name__ == "__main__":
    print(_time_build(sys.argv[1]))
