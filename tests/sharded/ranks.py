"""Run by test_sharded.py as each rank: `-m tests.sharded.ranks STORE RANK RANKS CHECK...`.

Everything must equal one process's result. A check is a function here, or a range of seeds.
"""

import functools
import random
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

import torch_ops as to
from benchmarks import workloads
from tests.sharded.stencils import Stencil
from torch_ops._sharded import exchange

lib = to.Library("shards")
WHOLE = Replicate()
heat = lib.formula("[..., h, w], [..., h, w] -> [..., h, w]", boundary="circular", sharded=True)(
    workloads.heat
)


def line():
    return init_device_mesh("cpu", (dist.get_world_size(),))


@functools.cache
def meshes():
    return [line(), init_device_mesh("cpu", (2, 2))] if dist.get_world_size() == 4 else [line()]


def derivatives(function, inputs, order):
    outputs = function(*inputs)
    found = latest = [*outputs] if isinstance(outputs, tuple) else [outputs]
    varied = [x for x in inputs if x.requires_grad]
    for k in range(order):
        whole = [getattr(y, "full_tensor", y.clone)() for y in latest if y.requires_grad]
        loss = sum((y.sin() * torch.arange(y.numel()).view(y.shape).cos()).sum() for y in whole)
        latest = torch.autograd.grad(loss, varied, create_graph=k + 1 < order, allow_unused=True)
        latest = [torch.zeros_like(x) if y is None else y for x, y in zip(varied, latest)]
        found = found + latest
    return found


def compare(function, inputs, mesh, placements, order=1, plain=None):
    """Returns the placements of the first output."""
    inputs = [x.requires_grad_(x.is_floating_point()) for x in inputs]
    spread = [distribute_tensor(x, mesh, p, src_data_rank=None) for x, p in zip(inputs, placements)]
    found = derivatives(function, spread, order)
    expected = derivatives(plain or function, inputs, order)
    assert_close([y.full_tensor() for y in found], expected)
    return found[0].placements


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64) for shape in shapes]


def stencils(seeds):
    for seed in seeds:
        stencil, mesh = Stencil(seed), random.Random(seed).choice(meshes())
        axes = stencil.random.sample([0, 1], mesh.ndim)
        u = [Shard(len(stencil.batch) + axis) for axis in axes]
        v = [Shard(axis) if stencil.random.random() < 0.8 else WHOLE for axis in axes]
        placements = [u, v, *[[WHOLE] * mesh.ndim] * 2]
        try:
            compare(stencil.op, stencil.inputs(), mesh, placements, order=1 + seed % 2)
        except Exception as error:
            raise AssertionError(f"seed {seed} on {placements}:\n{stencil.text}") from error


def only_halos_are_sent():
    @lib.formula("[h, w] -> [h, w]", boundary="zeros", sharded=True)
    def diagonal(u):
        return lambda i, j: u[i - 1, j - 1]

    def elements_sent(step):
        sent, real = [], exchange.all_to_all
        count = lambda flat, *more: sent.append(flat.numel()) or real(flat, *more)
        with mock.patch.object(exchange, "all_to_all", count), CommDebugMode() as collectives:
            result = step()
        assert collectives.get_total_counts() == len(sent)
        dist.all_reduce(total := torch.tensor(sum(sent)))
        return result, total.item()

    for mesh in meshes():
        placements = [Shard(axis) for axis in range(mesh.ndim)]
        u, kappa = (distribute_tensor(x, mesh, placements) for x in doubles((24, 10), (24, 10)))
        u.requires_grad_(), kappa.requires_grad_()
        edges = 2 * (10 * mesh.size(0) + (24 * mesh.size(1) if mesh.ndim == 2 else 0))
        y, sent = elements_sent(lambda: heat(u, kappa))  # noqa: B023
        assert (y.placements, sent) == (u.placements, edges)
        assert elements_sent(lambda: y.backward(u.detach()))[1] == edges  # noqa: B023
        assert u.grad.placements == kappa.grad.placements == u.placements
        one_side = 10 * (mesh.size(0) - 1) + (24 + 1 if mesh.ndim == 2 else 0)
        assert elements_sent(lambda: diagonal(u))[1] == one_side  # noqa: B023


def sums_scatters_and_scans():
    @lib.formula("[..., n, c] -> [..., n, c], [..., c], int64[..., c]", sharded=True)
    def normalised(x):
        return x.softmax(0) + x.var(0), x.logsumexp(0), x.argmax(0)

    @lib.formula("[n], int64[n], [bins] -> [bins]", sharded=True)
    def histogram(x, ids, prior):
        return to.scatter_add(prior, x.shape, lambda k: (ids[k], x[k] * prior[ids[k]]))

    @lib.formula("[t, c] -> [t, c]", sharded=True)
    def decayed(x):
        return to.recurrence(x.shape, lambda y, t, c: to.tanh(y[t - 1, c]) + x[t, c], 0)

    @lib.formula("[n] -> []", sharded=True)
    def largest(x):
        return to.amax(x.shape[0], lambda k: x[k])

    mesh = line()
    assert compare(normalised, doubles((2, 7, 3)), mesh, [[Shard(1)]]) == (Shard(1),)
    inputs = [*doubles((9,)), torch.arange(9) % 4, *doubles((4,))]
    assert compare(histogram, inputs, mesh, [[Shard(0)], [Shard(0)], [WHOLE]]) == (WHOLE,)
    assert compare(decayed, doubles((6, 5)), mesh, [[Shard(1)]]) == (Shard(1),)
    for x in ([2.0, 2, 1, 0, 2], [3.0]):
        assert compare(largest, [torch.tensor(x)], mesh, [[Shard(0)]]) == (WHOLE,)
    with pytest.raises(RuntimeError, match="decayed.*cannot run along a sharded axis"):
        decayed(distribute_tensor(torch.ones(6, 5), mesh, [Shard(0)]))


def batches_dtypes_and_compile():
    for mesh in meshes()[1:]:
        placements = [[Shard(0), Shard(1)], [WHOLE, Shard(0)]]
        assert compare(heat, doubles((3, 5, 4), (5, 4)), mesh, placements) == (*placements[0],)
    rows = [[Shard(0)]] * 2
    compare(heat, [x.bfloat16() for x in doubles((9, 4), (9, 4))], line(), rows, order=0)
    step = torch.compile(lambda u, k: heat(u, k, 0.2), fullgraph=True, backend="aot_eager")
    compare(step, doubles((8, 4), (8, 4)), line(), rows, plain=lambda u, k: heat(u, k, 0.2))


def fused():
    def smooth(x, weight):
        padded = F.pad(x, (1, 1, 1, 1), mode="reflect")
        y = (
            F.conv2d(padded, weight, groups=2)
            + x.roll(1, 2) * torch.tensor([1.0, 2.0])[:, None, None]
        )
        return (y - y.mean((2, 3), keepdim=True)).tanh()

    ours = to.fuse(smooth, sharded=True)
    for mesh in meshes():
        placements = [[Shard(2), Shard(3)][: mesh.ndim], [WHOLE] * mesh.ndim]
        inputs = doubles((2, 2, 13, 11), (2, 1, 3, 3))
        assert compare(ours, inputs, mesh, placements, plain=smooth) == (*placements[0],)
    with pytest.raises(to.FuseError, match="sharded=True"):
        to.fuse(lambda x: x + 1)(distribute_tensor(torch.ones(4), line(), [Shard(0)]))


def writes_after_a_call():
    shapes = "[..., n] -> [..., n]"
    square = lib.formula(shapes, boundary="circular", name="square", sharded=True)(
        lambda u: lambda i: u[i - 1] * u[i]
    )
    shift = lib.formula(shapes, boundary="circular", name="shift", sharded=True)(
        lambda u: lambda i: u[i - 1]
    )
    grow = lib.formula(name="grow")(lambda u: to.exp(u))
    grow.register_backward(lambda out, grad_out: out * grad_out)

    def add_twice(step, u):
        u = u * 1
        for _ in range(2):
            u += step(u)
        return u

    for placement in (Shard(0), Shard(1), WHOLE):
        u = distribute_tensor(torch.ones(3, 6, requires_grad=True), line(), [placement])
        for y in (add_twice(square, u), grow(u).mul_(2)):
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                y.sum().backward()
        # A linear step saves nothing.
        compare(functools.partial(add_twice, shift), doubles((3, 6)), line(), [[placement]])


def refusals():
    mesh = line()
    x = distribute_tensor(torch.ones(8), mesh, [Shard(0)])
    for k, (cell, said) in enumerate(
        [
            (lambda x, i: x[x.shape[0] - 1 - i], "at no bounded offset"),
            (lambda x, i: x[2 * i], "at no bounded offset"),
            (lambda x, i: x[0] + x[i], "at a fixed place"),
            (lambda x, i: x[x[i].long()], "comes from data"),
            (lambda x, i: to.sum(x.shape[0], lambda j: x[i] * x[j]), "read by two indices"),
            (lambda x, i: to.sum(i + 1, lambda j: x[j]), "at no bounded offset"),
        ]
    ):
        define = lib.formula("[n] -> [n]", boundary="zeros", name=f"refused_{k}", sharded=True)
        with pytest.raises(
            RuntimeError, match=f"refused_{k}.*'x' is sharded.*{said}.*sharded=True"
        ):
            define(lambda x: lambda i: cell(x, i))(x)  # noqa: B023
    with pytest.raises(RuntimeError, match="goes round a sharded axis many times"):
        define = lib.formula("[n] -> [n]", boundary="circular", name="far", sharded=True)
        define(lambda x: lambda i: x[i + 2**40])(x)
    u, kappa = (distribute_tensor(torch.ones(4, 4), mesh, [Shard(axis)]) for axis in (0, 1))
    with pytest.raises(RuntimeError, match="sharded along different axes"):
        heat(u, kappa)


def bad_index_on_the_last_rank():
    @lib.formula("int64[n], [m] -> [n]", boundary={"ids": "circular"}, sharded=True)
    def look_up(ids, table):
        return lambda i: table[ids[i]] + ids[i - 1]

    ids = distribute_tensor(torch.tensor([0, 1, 2, 1, 0, 99, 1, 2]), line(), [Shard(0)])
    look_up(ids, distribute_tensor(torch.ones(3), line())).full_tensor()


if __name__ == "__main__":
    store, rank, ranks, *checks = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=int(ranks))
    for check in checks:
        globals()[check]() if check in globals() else stencils(range(*map(int, check.split(":"))))
    dist.barrier()
    dist.destroy_process_group()
