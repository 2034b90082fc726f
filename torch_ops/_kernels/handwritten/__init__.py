"""Operators whose kernels are C++ or CUDA that the user wrote: `lib.kernel` and `lib.foreign`."""

from .foreign import ForeignKernel, foreign
from .kernel import HandwrittenKernel, kernel

__all__ = ["ForeignKernel", "HandwrittenKernel", "foreign", "kernel"]
