"""From the runtime's request for a kernel to the files that build it."""

from collections.abc import Sequence

from .._build import BuildError, BuildRequest, Level
from .._core.loader import _C
from .._core.registry import Implementation, record_of
from .cuda import whole_source
from .generated import GeneratedKernel


def implementation_of(definition: _C.Definition) -> Implementation:
    if implementation := record_of(definition).implementation:
        return implementation
    if definition.is_formula:
        return GeneratedKernel()
    raise BuildError(
        definition.located("its C++ is not known here; import the module that defines it")
    )


def is_cuda_only(definition: _C.Definition) -> bool:
    implementation = record_of(definition).implementation
    return implementation is not None and implementation.devices() == ["cuda"]


def build_request(specs: Sequence[_C.KernelSpec], level: Level | None = None) -> BuildRequest:
    """One library for `specs`, which share a definition and a device."""
    return implementation_of(specs[0].definition).build_request(specs, level)


def source(spec: _C.KernelSpec) -> str:
    """The generated file, with the other generated files that it includes written out."""
    if spec.device == "cuda" and spec.definition.is_formula:
        return whole_source(spec)
    files = dict(build_request([spec]).generated)
    text = files.pop("kernel.cpp" if "kernel.cpp" in files else "kernel.cu")
    for name, included in files.items():
        text = text.replace(f'#include "{name}"', included)
    return text
