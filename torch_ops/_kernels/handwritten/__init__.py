"""Kernels in C++ or CUDA that the user wrote: `lib.kernel` and `lib.foreign`."""
