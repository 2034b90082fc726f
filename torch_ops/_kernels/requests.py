"""From the runtime's request for a kernel to the files that build it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from .._build import BuildError, BuildRequest, Level, load_library, render
from .._build.inputs import Input, unchanged
from .._build.store import read_record
from .._core.loader import _C
from .prebuilt import explaining_absence


class Implementation(Protocol):
    """Where an operator's kernels come from."""

    def devices(self, definition: Any) -> list[str]: ...

    def build_request(self, specs: Sequence[Any], *, level: Level | None) -> BuildRequest: ...


@dataclass(frozen=True)
class GeneratedKernel:
    verbose: bool = False

    def devices(self, definition: Any) -> list[str]:
        return ["cpu", "cuda"]

    def build_request(self, specs: Sequence[Any], *, level: Level | None) -> BuildRequest:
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
        scope = "torch_ops::detail::cuda" if cuda else "torch_ops::detail::simd"
        text = render(
            "cuda_kernel.cu.jinja" if cuda else "cpu_kernel.cpp.jinja",
            kernels=kernels,
            entries=entries(specs, [f"{scope}::{kernel['namespace']}::run" for kernel in kernels]),
        )
        return BuildRequest(
            name=name.replace("::", "_"),
            generated={"kernel.cu" if cuda else "kernel.cpp": text},
            cuda_cflags=["-fmad=false"] if cuda else [],
            level=level,
            verbose=self.verbose,
            subject=name,
        )


# By code hash, and for good: a graph may ask for an old definition's kernel at any time.
_implementations: dict[str, Implementation] = {}
_built_from: dict[str, list[dict[str, Input]]] = {}


def register(definition: Any, implementation: Implementation) -> None:
    _implementations[definition.code_hash] = implementation


def _implementation(definition: Any) -> Implementation:
    if implementation := _implementations.get(definition.code_hash):
        return implementation
    if definition.is_formula:
        return GeneratedKernel()
    raise BuildError(
        definition.located("its C++ is not known here; import the module that defines it")
    )


def devices(definition: Any) -> list[str]:
    return _implementation(definition).devices(definition)


def is_cuda_only(definition: Any) -> bool:
    return definition.code_hash in _implementations and devices(definition) == ["cuda"]


def build_request(specs: Sequence[Any], level: Level | None = None) -> BuildRequest:
    """One library for `specs`, which share a definition and a device."""
    return _implementation(specs[0].definition).build_request(specs, level=level)


def entries(specs: Sequence[Any], functions: Sequence[str]) -> str:
    """The C++ that exports each spec's function, with its wrapper for PyTorch."""
    kernels = [
        {"key": spec.key, "tensors": spec.tensors, "function": function}
        for spec, function in zip(specs, functions)
    ]
    return render("aten_wrapper.cpp.jinja", kernels=kernels, aten=specs[0].definition.aten).strip()


def build_kernel(spec: Any) -> None:
    def load(path: str) -> None:
        _C.load_kernels(path)
        if not spec.definition.is_formula and (record := read_record(Path(path).parent)):
            _built_from.setdefault(spec.definition.code_hash, []).append(record["inputs"])

    with explaining_absence(spec):
        load_library(build_request([spec]), load)


def is_outdated(definition: Any) -> bool:
    """Whether a kernel that is loaded for it was built from a file that has changed since."""
    return not all(map(unchanged, _built_from.get(definition.code_hash, ())))


def source(spec: Any) -> str:
    """The generated file, with the other generated files that it includes written out."""
    files = dict(build_request([spec]).generated)
    text = files.pop("kernel.cpp" if "kernel.cpp" in files else "kernel.cu")
    for name, included in files.items():
        text = text.replace(f'#include "{name}"', included)
    return text
