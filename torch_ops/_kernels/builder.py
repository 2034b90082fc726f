"""Builds and loads the kernels that the runtime asks for."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from .._build import BuildRequest, inputs_of, load_library
from .._build.cache import is_set
from .._core.loader import _C
from .._core.registry import record_of
from .cuda import build_for_gpu, device_source
from .prebuilt import explaining_absence
from .requests import build_request, implementation_of


class Builder:
    """Subclasses let tests watch builds, or run a kernel's CUDA form on the CPU."""

    def request(self, spec: _C.KernelSpec) -> BuildRequest:
        return build_request([spec])

    def compile_for_gpu(self, spec: _C.KernelSpec, text: str, gpu: int) -> bytes:
        verbose = getattr(implementation_of(spec.definition), "verbose", False)
        return build_for_gpu(spec.name, text, gpu, verbose)

    def cuda_entry(self, spec: _C.KernelSpec) -> int:
        """The address of an entry that compiles each kernel when it is first launched."""
        plan = _C.LaunchPlan(spec)
        kernels = plan.kernels

        def compile_kernel(number: int, is_narrow: bool, gpu: int) -> bytes:
            text = device_source(spec.name, [kernels[number]], is_narrow)
            with explaining_absence(spec):
                return self.compile_for_gpu(spec, text, gpu)

        return plan.make_entry([is_written for _, is_written in spec.tensors], compile_kernel)

    def build(self, spec: _C.KernelSpec) -> None:
        if spec.device == "cuda" and spec.definition.is_formula:
            # Nothing tells yet whether the cache holds its kernels, and a call can do without it.
            if not (spec.is_tailored and is_set("TORCH_OPS_NO_JIT")):
                _C.add_kernel(spec.key, self.cuda_entry(spec))
            return

        def load(path: str) -> None:
            _C.load_kernels(path)
            if not spec.definition.is_formula and (inputs := inputs_of(Path(path))):
                record_of(spec.definition).built_from.append(inputs)

        with explaining_absence(spec):
            load_library(self.request(spec), load)


_builders = [Builder()]


def current_builder() -> Builder:
    return _builders[-1]


@contextlib.contextmanager
def building_with(builder: Builder) -> Iterator[None]:
    """Applies to every thread, since autograd's own threads ask for kernels too."""
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.remove(builder)
