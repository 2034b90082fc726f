"""Times the cold build of a hand-written ReLU, forward and backward, against `load_inline`.

Each sample is a new process with an empty cache and no ccache. The clock runs from after the
imports to the first gradient.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.cpp_extension import load_inline

import torch_ops as to

RELU = Path(__file__).resolve().parent.parent / "examples" / "relu" / "relu.cpp"

# The same two loops, with the glue that an extension needs.
EXTENSION = """
torch::Tensor relu(torch::Tensor x) {
  x = x.contiguous();
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "relu", [&] {
    const scalar_t* in = x.const_data_ptr<scalar_t>();
    scalar_t* out = y.mutable_data_ptr<scalar_t>();
    at::parallel_for(0, x.numel(), 32768, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) out[i] = in[i] < 0 ? 0 : in[i];
    });
  });
  return y;
}

torch::Tensor relu_backward(torch::Tensor y, torch::Tensor grad_y) {
  grad_y = grad_y.contiguous();
  auto grad_x = torch::empty_like(y);
  AT_DISPATCH_FLOATING_TYPES(y.scalar_type(), "relu_backward", [&] {
    const scalar_t* out = y.const_data_ptr<scalar_t>();
    const scalar_t* seed = grad_y.const_data_ptr<scalar_t>();
    scalar_t* grad = grad_x.mutable_data_ptr<scalar_t>();
    at::parallel_for(0, y.numel(), 32768, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) grad[i] = out[i] <= 0 ? 0 : seed[i];
    });
  });
  return grad_x;
}
"""


def with_torch_ops(x: Tensor) -> Tensor:
    lib = to.Library("cold_build", sources=[RELU])

    @lib.kernel("[...] -> [...]")
    def relu(x: Tensor) -> Tensor: ...

    @lib.kernel("[...], [...] -> [...]")
    def relu_backward(out: Tensor, grad_out: Tensor) -> Tensor: ...

    relu.register_backward(relu_backward)
    return torch.autograd.grad(relu(x).sum(), x)[0]


def with_load_inline(x: Tensor) -> Tensor:
    module = load_inline(
        "cold_build", EXTENSION, functions=["relu", "relu_backward"], extra_cflags=["-O3"]
    )
    return module.relu_backward(module.relu(x.detach()), torch.ones_like(x))


CONTENDERS: dict[str, Callable[[Tensor], Tensor]] = {
    "torch-ops": with_torch_ops,
    "load_inline": with_load_inline,
}


def time_here(contender: str) -> float:
    x = torch.randn(4, 8, requires_grad=True)
    start = time.perf_counter()
    gradient = CONTENDERS[contender](x)
    seconds = time.perf_counter() - start
    torch.testing.assert_close(gradient, (x > 0).float())
    return seconds


def time_cold(contender: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "TORCH_OPS_CACHE_DIR": cache,
            "TORCH_EXTENSIONS_DIR": cache,
            "CCACHE_DISABLE": "1",
            # load_inline takes no launcher in CXX, and looks for ninja on PATH alone.
            "CXX": os.environ.get("CXX", "c++").removeprefix("ccache "),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
        }
        command = [sys.executable, __file__, "--child", contender]
        return float(subprocess.check_output(command, env=environment).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(time_here(options.child))
        return
    rounds = [[time_cold(contender) for contender in CONTENDERS] for _ in range(options.rounds)]
    ours, theirs = map(statistics.median, zip(*rounds))
    print(f"Cold build of a hand-written forward and backward, median of {options.rounds}\n")
    print("| torch-ops | load_inline | Ratio |\n| --- | --- | --- |")
    print(f"| {ours:.2f} s | {theirs:.1f} s | 1/{theirs / ours:.0f} |")


if __name__ == "__main__":
    main()
