"""The files of a formula's kernels, and the table of entries that ends every kernel file."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._build import BuildRequest, Level, render
from .._core.loader import _C


def entries(specs: Sequence[_C.KernelSpec], functions: Sequence[str]) -> str:
    """The C++ that exports each spec's function, with its wrapper for PyTorch."""
    kernels = [
        {"key": spec.key, "tensors": spec.tensors, "function": function}
        for spec, function in zip(specs, functions)
    ]
    return render("aten_wrapper.cpp.jinja", kernels=kernels, aten=specs[0].definition.aten).strip()


def function_names(specs: Sequence[_C.KernelSpec]) -> list[str]:
    """The functions that the file for these kernels defines."""
    scope = "cuda" if specs[0].device == "cuda" else "simd"
    return [f"torch_ops::detail::{scope}::kernel_{index}::run" for index in range(len(specs))]


@dataclass(frozen=True)
class GeneratedKernel:
    verbose: bool = False

    def devices(self) -> list[str]:
        return ["cpu", "cuda"]

    def build_request(self, specs: Sequence[_C.KernelSpec], level: Level | None) -> BuildRequest:
        return self.request_with_entries(specs, entries(specs, function_names(specs)), level)

    def request_with_entries(
        self, specs: Sequence[_C.KernelSpec], exported: str, level: Level | None = None
    ) -> BuildRequest:
        name = specs[0].name
        cuda = specs[0].device == "cuda"
        kernels = [
            {
                "namespace": f"kernel_{index}",
                "name": spec.name,
                "comment": f"{spec.name} on {', '.join(spec.dtypes)}\n\n{spec.describe()}",
                "code": spec.emit(),
            }
            for index, spec in enumerate(specs)
        ]
        template = "cuda_kernel.cu.jinja" if cuda else "cpu_kernel.cpp.jinja"
        text = render(template, kernels=kernels, entries=exported)
        return BuildRequest(
            name=name.replace("::", "_"),
            generated={"kernel.cu" if cuda else "kernel.cpp": text},
            cuda_cflags=["-fmad=false"] if cuda else [],
            level=level,
            verbose=self.verbose,
            subject=name,
        )
