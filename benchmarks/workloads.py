"""The benchmark's eight workloads: each as a formula, and as a PyTorch user would write it.

`python benchmarks/workloads.py [NAME ...]` checks values and gradients on small inputs.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import torch_ops as to

LAPLACE_8TH = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


def swiglu(a, b):
    return a * to.sigmoid(a) * b


def swiglu_torch(a, b):
    return F.silu(a) * b


def mish(x):
    return x * to.tanh(to.log1p(to.exp(x)))


def mish_torch(x):
    return x * torch.tanh(torch.log1p(torch.exp(x)))


def heat(u, kappa, dt: float = 0.1):
    def cell(i, j):
        laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
        return u[i, j] + dt * kappa[i, j] * laplacian

    return cell


def heat_torch(u, kappa, dt=0.1):
    laplacian = u.roll(1, -2) + u.roll(-1, -2) + u.roll(1, -1) + u.roll(-1, -1) - 4 * u
    return u + dt * kappa * laplacian


def wave(u, previous, speed, dt: float = 0.1):
    def cell(z, y, x):
        laplacian = 3 * LAPLACE_8TH[0] * u[z, y, x]
        for k in range(1, 5):
            ring = sum(u[z + s, y, x] + u[z, y + s, x] + u[z, y, x + s] for s in (-k, k))
            laplacian = laplacian + LAPLACE_8TH[k] * ring
        return 2 * u[z, y, x] - previous[z, y, x] + (dt * speed[z, y, x]) ** 2 * laplacian

    return cell


def wave_torch(u, previous, speed, dt=0.1):
    d, h, w = u.shape
    padded = F.pad(u, (4,) * 6)

    def shifted(z, y, x):
        return padded[4 + z : 4 + z + d, 4 + y : 4 + y + h, 4 + x : 4 + x + w]

    laplacian = 3 * LAPLACE_8TH[0] * u
    for k in range(1, 5):
        ring = sum(shifted(s, 0, 0) + shifted(0, s, 0) + shifted(0, 0, s) for s in (-k, k))
        laplacian = laplacian + LAPLACE_8TH[k] * ring
    return 2 * u - previous + (dt * speed) ** 2 * laplacian


def rms_norm(x, weight, eps: float = 1e-6):
    (n,) = x.shape
    scale = to.rsqrt(to.sum(n, lambda k: x[k] ** 2) / n + eps)
    return lambda i: x[i] * scale * weight[i]


def rms_norm_torch(x, weight, eps=1e-6):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight


def gauss_sum(x, y, weight):
    def distance2(i, j):
        return to.sum(3, lambda k: (x[i, k] - y[j, k]) ** 2)

    return lambda i: to.sum(y.shape[0], lambda j: to.exp(-distance2(i, j)) * weight[j])


def gauss_sum_torch(x, y, weight):
    return (torch.exp(-((x[:, None] - y[None]) ** 2).sum(-1)) * weight).sum(1)


def correlation(a, b):
    return lambda p, q, i, j: to.sum(a.shape[0], lambda c: a[c, i, j] * b[c, i + p - 4, j + q - 4])


def correlation_torch(a, b):
    h, w = a.shape[-2:]
    padded = F.pad(b, (4,) * 4)
    planes = [(a * padded[..., p : p + h, q : q + w]).sum(-3) for p in range(9) for q in range(9)]
    return torch.stack(planes, -3).unflatten(-3, (9, 9))


def resample(image, dy, dx):
    def pixel(c, i, j):
        y, x = i + dy[i, j], j + dx[i, j]
        top, left = to.floor(y).long(), to.floor(x).long()

        def row(r):
            return image[c, r, left] * (left + 1 - x) + image[c, r, left + 1] * (x - left)

        return row(top) * (top + 1 - y) + row(top + 1) * (y - top)

    return pixel


def resample_torch(image, dy, dx):
    h, w = dy.shape
    y = (torch.arange(h, device=dy.device)[:, None] + dy) * (2 / (h - 1)) - 1
    x = (torch.arange(w, device=dx.device) + dx) * (2 / (w - 1)) - 1
    return F.grid_sample(image[None], torch.stack([x, y], -1)[None], align_corners=True)[0]


# The shape of a normally distributed input that needs a gradient, or what makes any other.
Input = tuple[int, ...] | Callable[[], torch.Tensor]


def make(inputs: Sequence[Input], dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    made = [x() if callable(x) else torch.randn(x, requires_grad=True) for x in inputs]
    return [converted(tensor, dtype) for tensor in made]


def converted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    return tensor.detach().to(dtype).requires_grad_(tensor.requires_grad)


def leaves(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor for tensor in inputs if tensor.requires_grad]


@dataclass(frozen=True)
class Workload:
    formula: Callable
    plain: Callable
    shapes: str | None
    boundary: str | None
    timed: list[Input]
    small: list[Input]

    def define(self, lib: to.Library) -> to.Op:
        return lib.formula(self.shapes, boundary=self.boundary)(self.formula)

    def check(self, op: Callable) -> None:
        args = make(self.small, torch.float64)
        got, expected = op(*args), self.plain(*args)
        torch.testing.assert_close(got, expected)
        seed = torch.randn_like(expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(result, leaves(args), seed) for result in (got, expected))
        )


WORKLOADS = {
    w.formula.__name__: w
    for w in (
        Workload(swiglu, swiglu_torch, None, None, [(2048, 2048)] * 2, [(5, 37), (37,)]),
        Workload(mish, mish_torch, None, None, [(2048, 2048)], [(5, 37)]),
        Workload(
            heat, heat_torch, "[..., h, w], [..., h, w] -> [..., h, w]", "circular",
            [(2048, 2048)] * 2, [(2, 7, 37), (7, 37)],
        ),
        Workload(
            wave, wave_torch, "[d, h, w], [d, h, w], [d, h, w] -> [d, h, w]", "zeros",
            [(160, 160, 160)] * 3, [(3, 10, 37)] * 3,
        ),
        Workload(
            rms_norm, rms_norm_torch, "[..., n], [n] -> [..., n]", None,
            [(4096, 1024), (1024,)], [(2, 5, 37), (37,)],
        ),
        Workload(
            gauss_sum, gauss_sum_torch, "[m, 3], [n, 3], [n] -> [m]", None,
            [(4096, 3), (4096, 3), (4096,)], [(37, 3), (21, 3), (21,)],
        ),
        Workload(
            correlation, correlation_torch,
            "[..., c, h, w], [..., c, h, w] -> [..., 9, 9, h, w]", "zeros",
            [(2, 32, 96, 128)] * 2, [(2, 3, 6, 19)] * 2,
        ),
        Workload(
            resample, resample_torch, "[c, h, w], [h, w], [h, w] -> [c, h, w]", "zeros",
            [(3, 1024, 1024), (1024, 1024), (1024, 1024)], [(3, 9, 19), (9, 19), (9, 19)],
        ),
    )
}  # fmt: skip

# A GPU would hold the usual inputs in its cache, and finish before Python had made the next call.
# These are about sixteen times the work.
GPU_INPUTS: dict[Callable, list[Input]] = {
    swiglu: [(8192, 8192)] * 2,
    mish: [(8192, 8192)],
    heat: [(8192, 8192)] * 2,
    wave: [(400, 400, 400)] * 3,
    rms_norm: [(16384, 4096), (4096,)],
    gauss_sum: [(16384, 3), (16384, 3), (16384,)],
    correlation: [(32, 32, 96, 128)] * 2,
    resample: [(3, 4096, 4096), (4096, 4096), (4096, 4096)],
}

if __name__ == "__main__":
    torch.manual_seed(0)
    library = to.Library("workloads")
    for name in sys.argv[1:] or WORKLOADS:
        WORKLOADS[name].check(WORKLOADS[name].define(library))
        print(f"{name}: values and gradients agree")
