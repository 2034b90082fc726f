"""Operators whose kernels are C++ or CUDA that the user wrote: `lib.kernel` and `lib.foreign`."""

from .foreign import foreign
from .kernel import kernel

__all__ = ["foreign", "kernel"]
