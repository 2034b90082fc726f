"""The operators. Installed, they find prebuilt kernels; in a checkout they build on demand."""

import torch_ops as to

lib = to.Library("fastops", sources=["leaky_relu.cpp"])


@lib.formula
def swiglu(a, b):
    return a * to.sigmoid(a) * b


@lib.kernel("[...] -> [...]")
def leaky_relu(x, slope: float = 0.01): ...


# A formula as the backward of a hand-written kernel gives it derivatives of every order.
@lib.formula
def leaky_relu_backward(x, grad_out, slope: float):
    return to.where(x > 0, grad_out, slope * grad_out)


leaky_relu.register_backward(leaky_relu_backward)
