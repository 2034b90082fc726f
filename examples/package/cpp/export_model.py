"""Compiles a small model that uses the package's operators: `python export_model.py model.pt2`."""

import sys

import fastops
import torch
import torch._inductor


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(-1, 1, 64).reshape(8, 8))

    def forward(self, x):
        return fastops.swiglu(fastops.leaky_relu(x @ self.weight, 0.1), x)


if __name__ == "__main__":
    batch = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(Model(), (torch.randn(4, 8),), dynamic_shapes=batch)
    torch._inductor.aoti_compile_and_package(program, package_path=sys.argv[1])
