"""What the tests of several folders share."""

import torch

import torch_ops as to
from benchmarks.workloads import WORKLOADS

# A build is cached under its library's name, so one library lets all test processes share them.
_lib = to.Library("workloads")


def workload_op(name):
    """One of the benchmark's eight workloads, as an operator."""
    return getattr(_lib, name, None) or WORKLOADS[name].define(_lib)


def assert_close_with_gradients(got, expected, inputs, **tolerances):
    """Compares two results, or tuples of them, and then their gradients in `inputs`."""
    torch.testing.assert_close(got, expected, **tolerances)
    seeds = [torch.randn_like(y) for y in (got if isinstance(got, tuple) else [got])]
    gradients = [torch.autograd.grad(outputs, inputs, seeds) for outputs in (got, expected)]
    torch.testing.assert_close(*gradients, **tolerances)
