"""One D2Q9 lattice-Boltzmann step on a periodic grid: streaming, then BGK collision."""

import math

import torch
from torch import Tensor

import torch_ops as to

lib = to.Library("fluid")

DY = [0, 0, 1, 0, -1, 1, 1, -1, -1]
DX = [0, 1, 0, -1, 0, 1, -1, -1, 1]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4


@lib.formula("[..., 9, h, w], [] -> [..., 9, h, w]", boundary="circular")
def step(f: Tensor, omega: Tensor):
    dy, dx, weight = to.table(DY), to.table(DX), to.table(WEIGHTS)

    def cell(q, i, j):
        arriving = lambda k: f[k, i - dy[k], j - dx[k]]
        density = to.sum(9, arriving)
        vy = to.sum(9, lambda k: dy[k] * arriving(k)) / density
        vx = to.sum(9, lambda k: dx[k] * arriving(k)) / density
        along = 3 * (dy[q] * vy + dx[q] * vx)
        balance = weight[q] * density * (1 + along + 0.5 * along**2 - 1.5 * (vy**2 + vx**2))
        return arriving(q) + omega * (balance - arriving(q))

    return cell


def moments(f: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The density and the two velocities."""
    dy, dx = f.new_tensor([DY, DX])[..., None, None]
    density = f.sum(-3, keepdim=True)
    return density, *((d * f).sum(-3, keepdim=True) / density for d in (dy, dx))


def equilibrium(density: Tensor, vy: Tensor, vx: Tensor) -> Tensor:
    dy, dx, weight = vx.new_tensor([DY, DX, WEIGHTS])[..., None, None]
    along = 3 * (dy * vy + dx * vx)
    return weight * density * (1 + along + 0.5 * along**2 - 1.5 * (vy**2 + vx**2))


def step_torch(f: Tensor, omega: Tensor) -> Tensor:
    planes = [plane.roll(shift, (-2, -1)) for plane, shift in zip(f.unbind(-3), zip(DY, DX))]
    arriving = torch.stack(planes, -3)
    return arriving + omega * (equilibrium(*moments(arriving)) - arriving)


def measured_viscosity(omega: Tensor, size: int = 64, steps: int = 200) -> Tensor:
    """From the decay of a shear wave. Theory gives (1 / omega - 1 / 2) / 3."""
    wavenumber = 2 * math.pi / size
    vx = 0.05 * torch.sin(wavenumber * torch.arange(size))[:, None].expand(size, size)
    f = equilibrium(torch.ones_like(vx), torch.zeros_like(vx), vx)
    for _ in range(steps):
        f = step(f, omega)
    return -(moments(f)[2].norm() / vx.norm()).log() / (wavenumber**2 * steps)


if __name__ == "__main__":
    omega = torch.tensor(1.0, requires_grad=True)
    viscosity = measured_viscosity(omega)
    viscosity.backward()
    print(f"viscosity {viscosity:.4f} (theory 1/6), slope in omega {omega.grad:.4f} (theory -1/3)")
