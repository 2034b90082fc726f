"""Run by test_distributed.py as each of two ranks. Everything must equal one process's result."""

import copy
import sys

import kinds
import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.testing import assert_close

import torch_ops as to


@to.Library("ranks").formula("[..., n], [n] -> [..., n]", boundary="circular")
def rolled(x, w):
    return lambda i: x[i - 1] * w[i]


class Layer(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f, self.w = f, torch.nn.Parameter(torch.randn(5))

    def forward(self, x):
        return self.f(x, self.w).tanh()


def data_parallel(wrap):
    x = torch.randn(6, 5)
    model = torch.nn.Sequential(*map(Layer, [kinds.named, kinds.weigh, kinds.ruled]))
    alone = copy.deepcopy(model)
    for layer in alone:
        layer.f = kinds.plain
    alone(x).mean().backward()
    wrapped = wrap(model)
    wrapped(x.chunk(2)[dist.get_rank()]).mean().backward()
    for layer, expected in zip(model, alone):
        assert_close(getattr(layer.w.grad, "full_tensor", layer.w.grad.clone)(), expected.w.grad)


def distributed(mesh, f, plain, shape, x_place, w_place, y_place):
    x, w = kinds.inputs(*shape)
    leaves = [distribute_tensor(x, mesh, [x_place]), distribute_tensor(w, mesh, [w_place])]
    y = f(*leaves)
    assert y.placements == (y_place,)
    assert_close(y.full_tensor(), plain(x, w))
    gradients = torch.autograd.grad(y.full_tensor().sin().sum(), leaves)
    expected = torch.autograd.grad(plain(x, w).sin().sum(), (x, w))
    assert_close([gradient.full_tensor() for gradient in gradients], expected)


def dtensors(mesh):
    def plain_roll(x, w):
        return x.roll(1, -1) * w

    whole = Replicate()
    for f in (kinds.pointwise, kinds.named, kinds.weigh, kinds.ruled, kinds.weigh_keeping):
        distributed(mesh, f, kinds.plain, (3,), Shard(0), whole, Shard(0))
    distributed(mesh, kinds.pointwise, kinds.plain, (3,), Shard(1), whole, Shard(1))
    distributed(mesh, torch.ops.ranks.rolled, plain_roll, (2, 3), Shard(1), Shard(0), Shard(1))
    distributed(mesh, rolled, plain_roll, (4,), Shard(1), Shard(0), whole)
    distributed(mesh, rolled, plain_roll, (1,), Shard(0), whole, whole)
    compiled = torch.compile(lambda x, w: rolled(x, w), fullgraph=True, backend="aot_eager")
    distributed(mesh, compiled, plain_roll, (4,), Shard(0), whole, Shard(0))

    x = distribute_tensor(torch.ones(4, 5), mesh, [Shard(0)])
    assert_close(kinds.pointwise(x, 3.0).full_tensor(), torch.full([4, 5], 3.0))
    assert x.sum(0).placements == (Partial(),)
    assert_close(kinds.pointwise(x.sum(0), 1).full_tensor(), torch.full([5], 16.0))
    with torch.inference_mode():
        assert_close(kinds.pointwise(x, 2.0).full_tensor(), torch.full([4, 5], 2.0))
    with pytest.raises(RuntimeError, match="ranks::rolled.*both DTensors and ordinary"):
        rolled(x, torch.ones(5))
    with pytest.raises(RuntimeError, match="weigh_in_place.*to_local"):
        kinds.weigh_in_place(x, x.sum(0))


if __name__ == "__main__":
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    data_parallel(torch.nn.parallel.DistributedDataParallel)
    data_parallel(lambda model: fully_shard(model, mesh=mesh))
    dtensors(mesh)
    dist.destroy_process_group()
