"""One function, x * x * w, as every kind of operator."""

import math

import pytest
import torch
from torch import Tensor

import torch_ops as to

lib = to.Library("kinds", sources=["sources/kinds.cpp", "sources/kinds_aten.cpp"])
SHAPES = "[..., n], [n] -> [..., n]"


def plain(x, w):
    return x * x * w


def python_backward(x, w, grad_out):
    return 2 * x * w * grad_out, x * x * grad_out


@lib.formula
def pointwise(x, w):
    return x * x * w


@lib.formula(SHAPES)
def named(x, w):
    return lambda i: x[i] * x[i] * w[i]


@lib.formula("[m, n], [n], int64[n] -> [m, n]")
def gathered(x, w, index):
    return lambda b, i: x[b, i] * x[b, i] * w[index[i]]


@lib.formula
def ruled(x, w):
    return x * x * w


@lib.kernel(SHAPES)
def weigh(x, w): ...


@lib.kernel("[..., n], [n], [..., n] -> [..., n], [n]")
def weigh_backward(x, w, grad_out): ...


@lib.kernel("[..., n], [n] -> [..., n], saved[..., n]")
def weigh_keeping(x, w): ...


@lib.kernel("[..., n], [n] -> ", mutates=["x"])
def weigh_in_place(x, w): ...


@lib.kernel(aten=True)
def weigh_aten(x: Tensor, w: Tensor) -> Tensor: ...


@lib.foreign("sources/kinds_foreign.cc:Weigh", SHAPES)
def weigh_foreign(x, w): ...


weigh.register_backward(weigh_backward)
weigh_keeping.register_backward(lambda x, out1, grad_out: (out1 * grad_out, x * x * grad_out))
weigh_aten.register_fake(lambda x, w: x.new_empty(x.shape))
for op in (ruled, weigh_in_place, weigh_aten, weigh_foreign):
    op.register_backward(python_backward)


def by_gathering(x, w):
    index = torch.arange(w.shape[0] - 1, -1, -1, device=x.device)
    return gathered(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), w.flip(0), index).reshape(
        x.shape
    )


def in_place(x, w):
    y = x + 0 * w  # so that vmap maps over y whenever it maps over w
    weigh_in_place(y, w)
    return y


DERIVED = {"pointwise": pointwise, "named": named, "gathered": by_gathering}
REGISTERED = {
    "ruled": ruled,
    "kernel": weigh,
    "saved": weigh_keeping,
    "in_place": in_place,
    "aten": weigh_aten,
    "foreign": weigh_foreign,
}
KINDS = DERIVED | REGISTERED


def each(kinds):
    """Runs a test on each kind as `f`. The hand-written ones here have only CPU kernels."""
    cases = [pytest.param(f, "cpu", id=name) for name, f in kinds.items()]
    cases += [
        pytest.param(f, "cuda", id=f"{name}-cuda", marks=pytest.mark.cuda)
        for name, f in kinds.items()
        if name in (*DERIVED, "ruled", "aten")
    ]
    return pytest.mark.parametrize(("f", "device"), cases, indirect=["device"])


def inputs(*batch):
    """x and w, as leaves."""
    return torch.randn(*batch, 5, requires_grad=True), torch.randn(5, requires_grad=True)


def value_and_gradients(f, *leaves):
    y = f(*leaves)
    seed = torch.linspace(1, 2, y.numel(), dtype=y.dtype, device=y.device).view(y.shape)
    return y, torch.autograd.grad(y, leaves, seed)
