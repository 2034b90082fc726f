"""Spreads heat over a plate that no rank holds whole, and learns where it conducts badly.

torchrun --standalone --nproc-per-node=2 solver.py
"""

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, full, init_device_mesh

import torch_ops as to

SIZE = 96
lib = to.Library("plate")


@lib.formula("[h, w], [h, w] -> [h, w]", boundary="replicate", sharded=True)
def heat(u, kappa, dt: float = 0.1):
    def cell(i, j):
        laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
        return u[i, j] + dt * kappa[i, j] * laplacian

    return cell


@lib.formula("[h, w] -> [h, w], [h, w]", sharded=True)
def scene(ones):
    """A rippled temperature, and a flaw in the middle. Indices and sizes are the whole plate's."""
    h, w = ones.shape
    flaw = lambda i, j: to.exp(-40 * ((i / h - 0.5) ** 2 + (j / w - 0.5) ** 2))
    return (
        lambda i, j: ones[i, j] * to.sin(0.9 * i) * to.cos(0.7 * j),
        lambda i, j: ones[i, j] - 0.8 * flaw(i, j),
    )


@lib.formula("[h, w], [h, w] -> []", sharded=True)
def misfit(u, seen):
    return to.sum(u.shape, lambda i, j: (u[i, j] - seen[i, j]) ** 2)


def solve(u, kappa):
    for _ in range(8):
        u = heat(u, kappa)
    return u


def main():
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    kappa = full((SIZE, SIZE), 1.0, device_mesh=mesh, placements=[Shard(0)])
    start, truth = scene(kappa)
    seen = solve(start, truth)
    optimizer = torch.optim.Adam([kappa.requires_grad_()], lr=0.05, betas=(0.7, 0.99))
    for step in range(61):
        loss = misfit(solve(start, kappa), seen)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step}: {len(kappa.to_local())} rows here, loss {loss.item():.2e}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.barrier()
    dist.destroy_process_group()
