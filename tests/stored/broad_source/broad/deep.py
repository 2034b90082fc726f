"""Operators whose wheel holds second and forward derivatives, and models that ask for them."""

import torch
from torch.func import grad, jvp, vmap

import torch_ops as to

lib = to.Library("deep")


# The gradients of these two differ only in which input they read.
@lib.formula
def exp_first(a, b):
    return to.exp(a) + b


@lib.formula
def exp_second(a, b):
    return a + to.exp(b)


@lib.formula("[..., n], [..., n] -> [..., n], [...]", boundary="circular")
def both(a, b, scale: float = 0.5):
    return lambda i: a[i] + scale * to.sin(b[i - 1]), to.sum(b.shape, lambda k: b[k] ** 3)


def loss(a, b):
    row, total = both(exp_first(a, b), exp_second(a, b), 0.25)
    return (row * row).sum() + total.sum()


def plain_loss(a, b):
    second = a + b.exp()
    row = a.exp() + b + 0.25 * second.roll(1, -1).sin()
    return (row * row).sum() + (second**3).sum()


def gradient(loss):
    return grad(loss, (0, 1))


def second_gradient(loss):
    return grad(lambda a, b: sum(g.square().sum() for g in gradient(loss)(a, b)), (0, 1))


TRANSFORMS = {
    "grad": gradient,
    "vmap": lambda loss: vmap(gradient(loss)),
    "second": second_gradient,
    "jvp": lambda loss: lambda a, b: jvp(loss, (a, b), (b, a)),
}


def inputs():
    """Channels-last, so that the strides of the outputs matter."""
    generator = torch.Generator().manual_seed(0)
    tensors = torch.rand(2, 2, 3, 4, 1, generator=generator).expand(-1, -1, -1, -1, 5)
    tensors = tensors * torch.linspace(0.2, 0.6, 5)
    return tuple(x.contiguous(memory_format=torch.channels_last) for x in tensors)
