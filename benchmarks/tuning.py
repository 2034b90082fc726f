"""More operators that the scheduler was tuned on, some against PyTorch's own fused kernels."""

import math

import torch
import torch.nn.functional as F
from workloads import Workload

import torch_ops as to


def layer_norm(x, weight, bias):
    (n,) = x.shape
    mean = to.sum(n, lambda k: x[k]) / n
    scale = to.rsqrt(to.sum(n, lambda k: (x[k] - mean) ** 2) / n + 1e-5)
    return lambda i: (x[i] - mean) * scale * weight[i] + bias[i]


def layer_norm_torch(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def batch_norm(x, weight, bias):
    b, c, n = x.shape
    mean = to.stage(c, lambda j: to.sum((b, n), lambda i, k: x[i, j, k]) / (b * n))
    spread = to.stage(c, lambda j: to.sum((b, n), lambda i, k: (x[i, j, k] - mean[j]) ** 2))
    scale = to.stage(c, lambda j: to.rsqrt(spread[j] / (b * n) + 1e-5))
    return lambda i, j, k: (x[i, j, k] - mean[j]) * scale[j] * weight[j] + bias[j]


def batch_norm_torch(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def softmax(x):
    (n,) = x.shape
    top = to.amax(n, lambda k: x[k])
    total = to.sum(n, lambda k: to.exp(x[k] - top))
    return lambda i: to.exp(x[i] - top) / total


def cross_entropy(x, label):
    (n,) = x.shape
    top = to.amax(n, lambda k: x[k])
    return to.log(to.sum(n, lambda k: to.exp(x[k] - top))) + top - x[label]


def bias_gelu(x, bias):
    y = x + bias
    return 0.5 * y * (1 + to.erf(y / math.sqrt(2)))


def rotary(x, cos, sin):
    def element(t, k):
        turned = to.where(k % 2 == 0, -x[t, k + 1], x[t, k - 1])
        return x[t, k] * cos[t, k // 2] + turned * sin[t, k // 2]

    return element


def rotary_torch(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def depthwise(x, weight):
    return lambda c, i, j: to.sum((3, 3), lambda a, b: weight[c, a, b] * x[c, i + a - 1, j + b - 1])


def depthwise_torch(x, weight):
    return F.conv2d(x, weight[:, None], padding=1, groups=len(weight))


def causal_conv(x, weight):
    def element(c, t):
        y = to.sum(4, lambda k: weight[c, k] * x[c, t + k - 3])
        return y * to.sigmoid(y)

    return element


def causal_conv_torch(x, weight):
    return F.silu(F.conv1d(F.pad(x, (3, 0)), weight[:, None], groups=len(weight)))


def bilateral(u):
    def pixel(i, j):
        def weight(a, b):
            return to.exp(-((u[i + a - 2, j + b - 2] - u[i, j]) ** 2))

        total = to.sum((5, 5), lambda a, b: weight(a, b) * u[i + a - 2, j + b - 2])
        return total / to.sum((5, 5), weight)

    return pixel


def bilateral_torch(u):
    h, w = u.shape[-2:]
    padded = F.pad(u, (2,) * 4, mode="replicate")
    near = [padded[..., a : a + h, b : b + w] for a in range(5) for b in range(5)]
    weights = [torch.exp(-((v - u) ** 2)) for v in near]
    return sum(weight * v for weight, v in zip(weights, near)) / sum(weights)


def max_pool(u):
    return lambda i, j: to.amax((2, 2), lambda a, b: u[2 * i + a, 2 * j + b])


def embedding_bag(table, ids):
    return lambda i, k: to.sum(ids.shape[1], lambda j: table[ids[i, j], k])


def chamfer(x, y):
    def distance2(i, j):
        return to.sum(3, lambda k: (x[i, k] - y[j, k]) ** 2)

    return lambda i: to.amin(y.shape[0], lambda j: distance2(i, j))


def chamfer_torch(x, y):
    return ((x[:, None] - y) ** 2).sum(-1).amin(1)


def l1_distance(x, y):
    return lambda i, j: to.sum(x.shape[1], lambda k: to.abs(x[i, k] - y[j, k]))


def matmul(a, b):
    return lambda i, j: to.sum(a.shape[1], lambda k: a[i, k] * b[k, j])


def attention(q, k, v):
    n, d = k.shape
    score = to.stage((q.shape[0], n), lambda i, j: to.sum(d, lambda c: q[i, c] * k[j, c]) / 8)
    top = to.stage(q.shape[0], lambda i: to.amax(n, lambda j: score[i, j]))
    weight = to.stage((q.shape[0], n), lambda i, j: to.exp(score[i, j] - top[i]))
    total = to.stage(q.shape[0], lambda i: to.sum(n, lambda j: weight[i, j]))
    return lambda i, c: to.sum(n, lambda j: weight[i, j] * v[j, c]) / total[i]


def attention_torch(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def sparse_product(values, columns, starts, x):
    return lambda i: to.sum(to.range(starts[i], starts[i + 1]), lambda k: values[k] * x[columns[k]])


def sparse_product_torch(values, columns, starts, x):
    rows = torch.repeat_interleave(starts.diff(), output_size=len(values))
    return x.new_zeros(len(starts) - 1).index_add(0, rows, values * x[columns])


def splat(position, mass, grid):
    def share(p, a, b):
        y, x = position[p, 0], position[p, 1]
        i, j = to.floor(y).long() + a, to.floor(x).long() + b
        return (i, j), mass[p] * to.where(a == 0, i + 1 - y, y - i + 1) * to.where(
            b == 0, j + 1 - x, x - j + 1
        )

    added = to.scatter_add(grid.shape, (mass.shape[0], 2, 2), share)
    return lambda i, j: grid[i, j] + added[i, j]


def splat_torch(position, mass, grid):
    corner = position.detach().floor()
    (fy, fx), (i, j) = (position - corner).unbind(1), corner.long().unbind(1)
    for a, wy in enumerate((1 - fy, fy)):
        for b, wx in enumerate((1 - fx, fx)):
            grid = grid.index_put((i + a, j + b), mass * wy * wx, accumulate=True)
    return grid


def total_variation(u):
    def slope(i, j):
        return to.sqrt((u[i + 1, j] - u[i, j]) ** 2 + (u[i, j + 1] - u[i, j]) ** 2 + 0.01)

    return to.sum((u.shape[0] - 1, u.shape[1] - 1), slope)


def total_variation_torch(u):
    centre = u[..., :-1, :-1]
    squares = (u[..., 1:, :-1] - centre) ** 2 + (u[..., :-1, 1:] - centre) ** 2
    return (squares + 0.01).sqrt().sum((-2, -1))


def normalize(x):
    return lambda i: x[i] * to.rsqrt(to.sum(x.shape[0], lambda k: x[k] ** 2))


def normalize_torch(x):
    return x * (x * x).sum(-1, keepdim=True).rsqrt()


def integers(bound, *shape):
    return lambda: torch.randint(bound, shape)


def constants(*shape):
    return lambda: torch.randn(shape)


def positions(count, bound):
    return lambda: (torch.rand(count, 2) * (bound - 2)).requires_grad_()


def sparse_inputs(rows, per_row):
    count = rows * per_row
    return [(count,), integers(rows, count), lambda: torch.arange(0, count + 1, per_row), (rows,)]


TUNING = {
    w.formula.__name__: w
    for w in (
        Workload(
            layer_norm, layer_norm_torch, "[..., n], [n], [n] -> [..., n]", None,
            [(4096, 1024), (1024,), (1024,)], [(5, 37), (37,), (37,)],
        ),
        Workload(
            batch_norm, batch_norm_torch, "[b, c, n], [c], [c] -> [b, c, n]", None,
            [(32, 64, 2048), (64,), (64,)], [(3, 5, 37), (5,), (5,)],
        ),
        Workload(
            softmax, lambda x: x.softmax(-1), "[..., n] -> [..., n]", None,
            [(4096, 1024)], [(5, 37)],
        ),
        Workload(
            cross_entropy, lambda x, label: F.cross_entropy(x, label, reduction="none"),
            "[..., n], int64[...] -> [...]", None,
            [(512, 8192), integers(8192, 512)], [(5, 37), integers(37, 5)],
        ),
        Workload(
            bias_gelu, lambda x, bias: F.gelu(x + bias), None, None,
            [(4096, 1024), (1024,)], [(5, 37), (37,)],
        ),
        Workload(
            rotary, rotary_torch, "[..., t, d], [t, d // 2], [t, d // 2] -> [..., t, d]", None,
            [(32, 1024, 128), *[constants(1024, 64)] * 2], [(2, 5, 38), *[constants(5, 19)] * 2],
        ),
        Workload(
            depthwise, depthwise_torch, "[..., c, h, w], [c, 3, 3] -> [..., c, h, w]", "zeros",
            [(8, 64, 96, 96), (64, 3, 3)], [(2, 3, 5, 37), (3, 3, 3)],
        ),
        Workload(
            causal_conv, causal_conv_torch, "[..., c, t], [c, 4] -> [..., c, t]", "zeros",
            [(4, 512, 2048), (512, 4)], [(2, 3, 37), (3, 4)],
        ),
        Workload(
            bilateral, bilateral_torch, "[..., h, w] -> [..., h, w]", "replicate",
            [(3, 512, 512)], [(2, 7, 37)],
        ),
        Workload(
            max_pool, lambda u: F.max_pool2d(u, 2), "[..., h, w] -> [..., h // 2, w // 2]", None,
            [(64, 256, 256)], [(2, 7, 37)],
        ),
        Workload(
            embedding_bag, lambda table, ids: F.embedding_bag(ids, table, mode="sum"),
            "[v, d], int64[m, k] -> [m, d]", None,
            [(50000, 128), integers(50000, 4096, 32)], [(11, 37), integers(11, 5, 3)],
        ),
        Workload(
            chamfer, chamfer_torch, "[m, 3], [n, 3] -> [m]", None,
            [(4096, 3)] * 2, [(37, 3), (21, 3)],
        ),
        Workload(
            l1_distance, lambda x, y: (x[:, None] - y).abs().sum(-1), "[m, d], [n, d] -> [m, n]",
            None, [(512, 64)] * 2, [(5, 37), (21, 37)],
        ),
        Workload(
            matmul, lambda a, b: a @ b, "[m, k], [k, n] -> [m, n]", None,
            [(512, 512)] * 2, [(5, 21), (21, 37)],
        ),
        Workload(
            attention, attention_torch, "[..., m, d], [..., n, d], [..., n, d] -> [..., m, d]",
            None, [(8, 512, 64)] * 3, [(2, 21, 37)] * 3,
        ),
        Workload(
            sparse_product, sparse_product_torch, "[z], int64[z], int64[r], [n] -> [r - 1]", None,
            sparse_inputs(100000, 20), sparse_inputs(7, 19),
        ),
        Workload(
            splat, splat_torch, "[p, 2], [p], [h, w] -> [h, w]", None,
            [positions(500000, 256), (500000,), (256, 256)], [positions(37, 9), (37,), (9, 9)],
        ),
        Workload(
            total_variation, total_variation_torch, "[..., h, w] -> [...]", None,
            [(4, 1024, 1024)], [(2, 7, 37)],
        ),
        Workload(
            normalize, normalize_torch, "[..., n] -> [..., n]", None, [(500000, 8)], [(37, 3)],
        ),
    )
}  # fmt: skip
