"""Builds and loads the kernels that the runtime asks for."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from .._build import BuildRequest, inputs_of, load_library
from .._core.loader import _C
from .._core.registry import record_of
from .prebuilt import explaining_absence
from .requests import build_request


class Builder:
    """Subclasses let tests watch builds, or run a kernel's CUDA form on the CPU."""

    def request(self, spec: _C.KernelSpec) -> BuildRequest:
        return build_request([spec])

    def build(self, spec: _C.KernelSpec) -> None:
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
