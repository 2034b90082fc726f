"""Formulas in PyTorch's notation, and those that write in place, draw or are complex."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from measure import forward, medians, training
from report import Settings, Table, compiled, operator
from speed import check
from workloads import WORKLOADS, Workload

import torch_ops as to

lib = to.Library("benchmark_notation")
COMPLEX = [torch.complex64, torch.complex128]


def group_norm(x, weight, groups: int = 8):
    c, h, w = x.shape
    each = c // groups

    def average(g, f):
        return to.mean((each, h, w), lambda k, i, j: f(x[g * each + k, i, j]))

    mean = to.stage(groups, lambda g: average(g, lambda v: v))
    scale = to.stage(groups, lambda g: to.rsqrt(average(g, lambda v: (v - mean[g]) ** 2) + 1e-5))
    return lambda k, i, j: (x[k, i, j] - mean[k // each]) * scale[k // each] * weight[k]


def group_norm_torch(x, weight, groups=8):
    flat = x.view(*x.shape[:-3], groups, -1)
    variance, mean = torch.var_mean(flat, -1, correction=0, keepdim=True)
    return ((flat - mean) * torch.rsqrt(variance + 1e-5)).view(x.shape) * weight[:, None, None]


GROUP_NORM = Workload(
    group_norm, group_norm_torch, "[..., c, h, w], [c] -> [..., c, h, w]", None,
    [(16, 64, 64, 64), (64,)], [(2, 16, 3, 19), (16,)],
)  # fmt: skip


def pasted(workload: Workload) -> to.Op:
    """The plain PyTorch version as a formula."""
    function = functools.wraps(workload.plain)(lambda *args: workload.plain(*args))
    function.__signature__ = inspect.signature(workload.formula)
    return lib.formula(workload.shapes)(function)


def notation(settings: Settings) -> Iterator[Table]:
    table = Table("Whole tensors, over the same by index", ["workload", "forward", "training"])
    for name, workload in settings.chosen({**WORKLOADS, "group_norm": GROUP_NORM}).items():
        ops, inputs = (
            {"whole": pasted(workload), "by index": operator(workload)},
            settings.inputs(workload),
        )
        check(name, ops["whole"], workload.plain, inputs)
        seed = torch.randn_like(ops["whole"](*inputs))
        row: list[str | float] = [name]
        for timed in (forward, functools.partial(training, seed=seed)):
            whole, by_index = medians(
                {k: timed(op, inputs) for k, op in ops.items()}, settings.rounds
            ).values()
            row.append(whole / by_index)
        table.rows.append(row)
    yield table

    def fifty(x, weight):
        for _ in range(5):
            y = F.gelu(x * weight + 1).roll(1, -1)
            x = x + y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)
        return x

    def define() -> float:
        start = time.perf_counter()
        lib.formula("[..., m, n], [n] -> [..., m, n]")(fifty)
        return 1e3 * (time.perf_counter() - start)

    first, *later = (define() for _ in range(settings.rounds + 1))
    yield Table(
        "Defining a formula of 50 operators",
        ["first, ms", "later, ms"],
        [[first, sorted(later)[len(later) // 2]]],
    )


def adamw(p, grad, m, v, step: float, lr: float = 1e-3, decay: float = 1e-2):
    p.mul_(1 - lr * decay)
    m.lerp_(grad, 1 - 0.9)
    v.mul_(0.999).addcmul_(grad, grad, value=1 - 0.999)
    p.addcdiv_(m, v.sqrt() / (1 - 0.999**step) ** 0.5 + 1e-8, value=-lr / (1 - 0.9**step))


def dropout_norm(x, residual, weight, bias, p: float = 0.1):
    return F.layer_norm(residual + F.dropout(x, p), x.shape[-1:], weight, bias)


def ringing(pole, x):
    return to.recurrence(x.shape, lambda h, t, c: pole[c] * h[t - 1, c] + x[t, c], boundary=0)


def ringing_torch(pole, x):
    states = [torch.zeros_like(x[:, 0])]
    for row in x.unbind(1):
        states.append(pole * states[-1] + row)
    return torch.stack(states[1:], 1)


def schrodinger(psi, potential, dt: float = 0.01):
    laplacian = psi.roll(1, -1) + psi.roll(-1, -1) + psi.roll(1, -2) + psi.roll(-1, -2) - 4 * psi
    density = psi.real**2 + psi.imag**2
    return psi + 1j * dt * (0.5 * laplacian - (potential + density) * psi)


def _row(name: str, calls: dict[str, Callable], settings: Settings) -> list[str | float]:
    times = medians(calls, settings.rounds)
    ours = times.pop("ours")
    peer = min(times, key=times.__getitem__)
    return [name, peer, 1e3 * times[peer], 1e3 * ours, times[peer] / ours]


def _optimiser(settings: Settings) -> list[str | float]:
    op = lib.formula(mutates=["p", "m", "v"])(adamw)
    p, grad = torch.randn(2, 37 if settings.quick else 2**22)
    theirs, state = torch.nn.Parameter(p.clone()), torch.zeros(2, len(p)).unbind()
    theirs.grad = grad
    fused = torch.optim.AdamW([theirs], fused=True)
    calls = {"fused AdamW": fused.step, "ours": lambda: op(p, grad, *state, 1.0)}
    for call in calls.values():
        call()
    torch.testing.assert_close(p, theirs.detach())
    return _row("AdamW in place", calls, settings)


def options(settings: Settings) -> Iterator[Table]:
    def leaf(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        shape = tuple(min(size, 19) for size in shape) if settings.quick else shape
        return (0.3 * torch.randn(shape, dtype=dtype)).requires_grad_()

    z = functools.partial(leaf, dtype=torch.complex64)
    grids = "[..., h, w], [..., h, w] -> [..., h, w]"
    races = {
        "dropout + residual + norm": (
            lib.formula("[..., n], [..., n], [n], [n] -> [..., n]")(dropout_norm),
            {"eager": dropout_norm, "compiled": compiled(dropout_norm)},
            [leaf(4096, 1024), leaf(4096, 1024), leaf(1024), leaf(1024)],
        ),
        "complex linear recurrence": (
            lib.formula("[c], [..., t, c] -> [..., t, c]", dtypes=COMPLEX)(ringing),
            {"eager": ringing_torch},
            [z(256), z(8, 1024, 256)],
        ),
        "Schrödinger step": (
            lib.formula(grids, dtypes=COMPLEX)(schrodinger),
            {"eager": schrodinger},
            [z(1024, 1024), leaf(1024, 1024)],
        ),
    }
    rows = [_optimiser(settings)]
    for name, (op, peers, inputs) in races.items():
        exact = [0.0] if op.__name__ == "dropout_norm" else []
        results = [f(*inputs, *exact) for f in (op, peers["eager"])]
        seed = torch.randn_like(results[0])
        gradients = [torch.autograd.grad(y, inputs, seed) for y in results]
        torch.testing.assert_close(*zip(results, gradients), rtol=1e-3, atol=1e-2)
        calls = {key: training(f, inputs, seed) for key, f in {**peers, "ours": op}.items()}
        rows.append(_row(f"{name}, training", calls, settings))
    yield Table(
        "Formulas with options", ["workload", "peer", "peer, ms", "ours, ms", "speed-up"], rows
    )
