from types import SimpleNamespace

import pytest
import torch

import torch_ops as to


@pytest.fixture(scope="session")
def ops():
    """The operators that both hosts are tested on. They share their kernels."""
    lib = to.Library("hosted", sources=["../handwritten/sources/arithmetic.cpp"])

    @lib.formula("[..., n], [n] -> [..., n]")
    def scale(x, weight, power: float = 2.0):
        return lambda i: x[i] ** power * weight[i]

    @lib.formula("[n], int64[m] -> [m], int64[]")
    def take(x, index):
        return lambda i: x[index[i]], to.argmax(x.shape[0], lambda k: x[k])

    @lib.formula
    def product(a, b):
        return a * b

    @lib.kernel("[..., n], [n], [n] -> [..., n]")
    def weigh(x, weight, bias=None): ...

    @lib.kernel("[..., n], [n], [..., n] -> [..., n], [..., n], [n]")
    def weigh_backward(x, weight, grad_out): ...

    @lib.kernel("[...], [...] -> [...], [...], [...]")
    def add_mul_div(x, y): ...

    @lib.kernel("[...], [...], [...], [...], [...] -> [...], [...]")
    def add_mul_div_backward(x, y, grad_out0, grad_out1, grad_out2): ...

    @lib.kernel("[...], [...] -> [...]")
    def scaled_add(x, y, scale: float, factors: list[float], offset: int, shifted: bool = True): ...

    @lib.kernel("[n], int64[m] -> [m]")
    def reorder(x, order): ...

    @lib.kernel("[...] -> [...]")
    def square(x): ...

    @lib.formula
    def square_slope(x, grad_out):
        return 2 * x * grad_out

    @lib.kernel("[...] -> [...]", function="square")
    def python_backward(x): ...

    @lib.kernel("[...], [...] -> ", function="square", mutates=["y"])
    def square_into(x, y): ...

    @lib.kernel(aten=True, function="square")
    def with_aten(x) -> torch.Tensor: ...

    @lib.formula
    def two_multiples(x):
        return 2 * x, 3 * x

    @lib.formula
    def first_slope(grad_out0):
        return 2 * grad_out0

    two_multiples.register_backward(first_slope)
    weigh.register_backward(weigh_backward)
    add_mul_div.register_backward(add_mul_div_backward)
    square.register_backward(square_slope)
    python_backward.register_backward(lambda x, grad_out: 2 * x * grad_out)
    return SimpleNamespace(**locals())


@pytest.fixture(scope="session")
def reference():
    """Random float64 inputs and seeds, with the outputs and gradients of a PyTorch function."""

    def reference(function, shapes):
        inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
        result = function(*inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        seeds = [torch.randn_like(output) for output in outputs]
        groups = inputs, seeds, outputs, torch.autograd.grad(outputs, inputs, seeds)
        return [[tensor.detach().numpy() for tensor in group] for group in groups]

    return reference
