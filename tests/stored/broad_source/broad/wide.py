"""Operators whose wheel holds first gradients, each with inputs and its plain PyTorch."""

import functools

import torch

import torch_ops as to

from .held_out import HELD_OUT
from .programs import random_program
from .trials import draw_trial
from .tuning import TUNING
from .workloads import WORKLOADS, make

lib = to.Library("wide", sources=["kinds.cpp"])
BENCHMARKS = WORKLOADS | HELD_OUT | TUNING
SHAPES = "[..., n], [n] -> [..., n]"
CASES = {}  # by name: the plain function, the tensors and the attributes

torch.manual_seed(0)
for workload in BENCHMARKS.values():
    CASES[workload.define(lib).__name__] = workload.plain, make(workload.small), {}

for seed in range(8):
    program = random_program(seed)
    trial = draw_trial(program, seed, points=300)
    tensors = trial.arguments(torch.float32, "cpu")
    for k in trial.needed:
        tensors[k].requires_grad_()
    CASES[program.define(lib).__name__] = trial.plain, tensors, trial.attributes


# Later releases build other programs from these three, and must still find their kernels.
@lib.formula("[n] -> [n]")
def guarded_root(x):
    root = to.stage(x.shape, lambda i: to.sqrt(x[i] * x[i] + 1))
    twice = to.stage(x.shape, lambda i: 2 * root[i])
    return lambda i: to.where(x[i] > 0, twice[i], 0)


@lib.formula("[m, n], [n] -> []")
def best_score(x, w):
    return to.amax(x.shape[0], lambda b: to.sum(w.shape, lambda k: x[b, k] * w[k]))


@lib.formula
def edge(x, w):
    return to.sqrt(x.float() * x + 2) * (w > 0.1)


@lib.kernel(SHAPES)
def weigh(x, w): ...


@lib.kernel("[..., n], [n], [..., n] -> [..., n], [n]")
def weigh_backward(x, w, grad_out): ...


@lib.kernel("[..., n], [n] -> [..., n], saved[..., n]")
def weigh_keeping(x, w): ...


@lib.kernel("[..., n], [n] -> ", mutates=["x"])
def weigh_in_place(x, w): ...


@lib.foreign("kinds_foreign.cc:Weigh", SHAPES)
def weigh_foreign(x, w): ...


@lib.formula
def slopes(x, out1, grad_out):
    return out1 * grad_out, x * x * grad_out


weigh.register_backward(weigh_backward)
weigh_foreign.register_backward(weigh_backward)
weigh_keeping.register_backward(slopes)
weigh_in_place.register_backward(lambda x, w, grad_out: (2 * x * w * grad_out, x * x * grad_out))

pair = functools.partial(make, [(3, 5), (5,)])
CASES |= {
    "guarded_root": (lambda x: 2 * (x * x + 1).sqrt() * (x > 0), make([(9,)]), {}),
    "best_score": (lambda x, w: (x @ w).amax(), pair(), {}),
    "edge": (lambda x, w: (x * x + 2).sqrt() * (w > 0.1), pair(), {}),
}
for name in ("weigh", "weigh_keeping", "weigh_foreign"):
    CASES[name] = lambda x, w: x * x * w, pair(), {}
