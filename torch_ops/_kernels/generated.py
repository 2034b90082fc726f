"""The files of a formula's kernels, and the table of entries that ends every kernel file."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._build import BuildRequest, Level, render
from .._core.loader import _C
from . import cuda


def entries(specs: Sequence[_C.KernelSpec], functions: Sequence[str]) -> str:
    """The C++ that exports each spec's function, with its wrapper for PyTorch."""
    kernels = [
        {"key": spec.key, "tensors": spec.tensors, "function": function}
        for spec, function in zip(specs, functions)
    ]
    definition = specs[0].definition
    has_lists = any(tensor.list for tensor in definition.signature.inputs)
    return render(
        "aten_wrapper.cpp.jinja", kernels=kernels, aten=definition.aten, has_lists=has_lists
    ).strip()


def function_names(specs: Sequence[_C.KernelSpec]) -> list[str]:
    """The functions that the file for these kernels defines."""
    scope = "launch" if specs[0].device == "cuda" else "simd"
    return [f"torch_ops::detail::{scope}::kernel_{index}::run" for index in range(len(specs))]


@dataclass(frozen=True)
class GeneratedKernel:
    verbose: bool = False

    def devices(self) -> list[str]:
        return ["cpu", "cuda"]

    def build_request(self, specs: Sequence[_C.KernelSpec], level: Level | None) -> BuildRequest:
        """On CUDA only a wheel needs a library."""
        name, exported = specs[0].name, entries(specs, function_names(specs))
        on_cuda = specs[0].device == "cuda"
        if on_cuda:
            text = cuda.embedded_source(specs, exported, self.verbose)
        else:
            kernels = [
                {
                    "namespace": f"kernel_{index}",
                    "comment": cuda.describe(spec),
                    "code": spec.emit(),
                }
                for index, spec in enumerate(specs)
            ]
            text = render("cpu_kernel.cpp.jinja", kernels=kernels, entries=exported)
        return BuildRequest(
            name=name.replace("::", "_"),
            generated={"kernel.cpp": text},
            ldflags=["-ldl"] if on_cuda else [],
            level=level,
            verbose=self.verbose,
            subject=name,
        )
