"""Formulas whose plain loops would take far more time or memory than eager PyTorch does."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from measure import forward, medians, peak_bytes, training
from report import Settings, Table, operator
from speed import check
from workloads import Workload

import torch_ops as to

ROWS_SCORED = 16
BLOCK = 128


def few_rows(cache, query, k: int = ROWS_SCORED):
    return lambda i, j: to.sum(cache.shape[1], lambda c: query[i, c] * cache[j, c])


def few_rows_torch(cache, query):
    return query @ cache[:ROWS_SCORED].T


def one_row(x, w):
    return lambda i, j: to.sum(x.shape[1], lambda k: x[i, k] * w[j, k])


def window(x):
    return lambda i, j: to.sum(
        (to.range(i - 1, i + 2), to.range(j - 1, j + 2)), lambda a, b: x[a, b]
    )


def window_torch(x):
    rows = F.pad(x, (1, 1, 1, 1))
    rows = rows[:-2] + rows[1:-1] + rows[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def inner_sum(x):
    return lambda i: to.sum(i + 1, lambda t: to.sum(x.shape[1], lambda c: x[t, c] ** 2))


def inner_sum_torch(x):
    return x.square().sum(1).cumsum(0)


def block_scaled(x):
    return lambda i: x[i] / to.amax(BLOCK, lambda k: to.abs(x[i // BLOCK * BLOCK + k]))


def block_scaled_torch(x):
    blocks = x.view(-1, BLOCK)
    return (blocks / blocks.abs().amax(-1, keepdim=True)).view(x.shape)


def untaken_sum(x):
    return lambda i: to.where(i == 0, to.sum(x.shape, lambda k: x[k] * x[k] * (k + i)), x[i])


def untaken_sum_torch(x):
    return torch.cat([(x * x * torch.arange(len(x))).sum(0, keepdim=True), x[1:]])


def long_column(x):
    return lambda j: to.sum(x.shape[0], lambda i: x[i, j])


def long_column_torch(x):
    return x.sum(0)


def rays(volume, slope):
    return lambda a: to.sum(volume.shape, lambda j: volume[(j * slope[a]).long()])


CLIFFS = {
    w.formula.__name__: w
    for w in (
        Workload(
            few_rows, few_rows_torch, "[n, d], [m, d] -> [m, k]", None,
            [(400_000, 32), (16, 32)], [(37, 5), (3, 5)],
        ),
        Workload(
            one_row, F.linear, "[m, k], [n, k] -> [m, n]", None,
            [(1, 2048), (2048, 2048)], [(1, 37), (19, 37)],
        ),
        Workload(window, window_torch, "[h, w] -> [h, w]", "zeros", [(1000, 1000)], [(7, 37)]),
        Workload(inner_sum, inner_sum_torch, "[n, d] -> [n]", None, [(512, 512)], [(19, 37)]),
        Workload(
            block_scaled, block_scaled_torch, "[..., n] -> [..., n]", None,
            [(64, 4096)], [(3, 2 * BLOCK)],
        ),
        Workload(untaken_sum, untaken_sum_torch, "[n] -> [n]", None, [(20_000,)], [(37,)]),
        Workload(
            long_column, long_column_torch, "[n, d] -> [d]", None, [(2_000_000, 1)], [(37, 1)]
        ),
    )
}  # fmt: skip


def _times(settings: Settings) -> Table:
    table = Table("Cliffs", ["formula", "mode", "eager, ms", "ours, ms", "ours / eager"])
    for name, workload in settings.chosen(CLIFFS).items():
        inputs, ours = settings.inputs(workload), operator(workload)
        check(name, ours, workload.plain, inputs)
        contenders = {"eager": workload.plain, "ours": ours}
        seed = torch.randn_like(ours(*inputs))
        for mode, calls in (
            ("forward", {key: forward(f, inputs) for key, f in contenders.items()}),
            ("forward + backward", {k: training(f, inputs, seed) for k, f in contenders.items()}),
        ):
            eager, own = medians(calls, settings.rounds).values()
            table.rows.append([name, mode, 1e3 * eager, 1e3 * own, own / eager])
    return table


def _scatter_memory(settings: Settings) -> Table:
    table = Table("The gradient of rays, a scatter", ["threads", "peak, MiB", "peak / gradient"])
    if settings.only and "rays" not in settings.only:
        return table
    ours = operator(Workload(rays, rays, "[n], [a] -> [a]", "zeros", [], []))
    volume = torch.randn(2**10 if settings.quick else 2**20, requires_grad=True)
    step = training(ours, [volume, torch.linspace(0.5, 1, 160)], torch.ones(160))
    usual = torch.get_num_threads()
    for threads in (1, 8, 64):
        torch.set_num_threads(threads)
        peak = peak_bytes(step)
        table.rows.append([str(threads), peak / 2**20, peak / volume.nbytes])
    torch.set_num_threads(usual)
    return table


def cliffs(settings: Settings) -> Iterator[Table]:
    yield _times(settings)
    yield _scatter_memory(settings)
