"""Learns a map of conductivity from pairs of temperature fields, each rank from its own.

torchrun --standalone --nproc-per-node=2 train.py [ddp|fsdp]
"""

import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import torch_ops as to

SIZE = 32
lib = to.Library("conduction")


@lib.formula("[..., h, w], [h, w] -> [..., h, w]", boundary="circular")
def heat(u, kappa, dt: float = 0.1):
    def cell(i, j):
        laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
        return u[i, j] + dt * kappa[i, j] * laplacian

    return cell


class Plate(torch.nn.Module):
    def __init__(self, kappa):
        super().__init__()
        self.kappa = torch.nn.Parameter(kappa)

    def forward(self, u):
        for _ in range(3):
            u = heat(u, self.kappa)
        return u


def main(mode="ddp"):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    truth = Plate(0.5 + torch.rand(SIZE, SIZE)).requires_grad_(False)
    model = Plate(torch.ones(SIZE, SIZE))
    if mode == "fsdp":
        model = fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03, betas=(0.7, 0.99))

    torch.manual_seed(1 + dist.get_rank())
    for step in range(61):
        u = torch.randn(8, SIZE, SIZE)
        loss = (model(u) - truth(u)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss.item():.2e}")
    # If the model outlived the group, freeing it could wait forever for gloo's threads.
    del model, optimizer, loss
    dist.barrier()
    dist.destroy_process_group()
    # FSDP's mesh keeps those threads. One that is still busy when Python ends aborts the process.
    time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
