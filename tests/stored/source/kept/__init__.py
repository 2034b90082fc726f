"""A formula and a hand-written kernel in a model. `store.py` saves them in each way."""

import torch

import torch_ops as to

lib = to.Library("kept", sources=["square.cpp"])


@lib.formula("[..., n], [n] -> [..., n]", boundary="circular")
def blend(x, weight, share: float = 0.25):
    (n,) = x.shape
    mean = to.sum(n, lambda k: x[k]) / n
    return lambda i: to.tanh(x[i - 1] * weight[i]) + share * mean


@lib.kernel("[...] -> [...]")
def square(x): ...


@lib.formula
def square_backward(x, grad_out):
    return 2 * x * grad_out


square.register_backward(square_backward)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(5.0))
        self.first, self.second = blend, square

    def forward(self, x):
        return self.second(self.first(x, self.weight, share=0.5))
