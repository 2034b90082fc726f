"""Operators that between them use every construct of formulas, and every kind of CUDA launch.

As a script it takes a file and the names of cases, and saves their results there.
"""

import math
import sys
from dataclasses import dataclass, field

import torch

import torch_ops as to
from tests.common import workload_op
from torch_ops._formula.random import key_at, uniform

lib = to.Library("constructs")

UNARY = (
    *("abs", "sign", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin"),
    *("acos", "atan", "sinh", "cosh", "tanh", "sigmoid", "erf", "floor", "ceil", "round", "detach"),
)


@lib.formula
def primitives(a, b, scale: float = 0.5, flip: bool = True):
    inside = to.sigmoid(a)
    unary = sum(getattr(to, name)(inside) * (k + 1) for k, name in enumerate(UNARY))
    binary = to.atan2(a, b) + inside**b + a // 0.3 + a % (b * b + 1) + to.minimum(a, b) * scale
    limits = to.clamp(a, -0.5, b) + to.maximum(a, -math.inf) + to.minimum(a, 1e300) + 1e-320
    taken = ((a < b) | (a == 0)) & ~to.isnan(b) & flip
    return unary + binary + limits, to.where(taken, to.sqrt(b - a), to.where(a > 99, math.nan, 0))


@lib.formula("int64[n], [n] -> int64[n], bool[n], int64[]")
def integers(k, x, divisor: int = -3):
    def mixed(i):
        hashed = (k[i] + i) * 6364136223846793005 + k[i] * k[i] * (1 << 61)
        return hashed // divisor + k[i] % 7 + (x[i] * 1e19).long() + (to.abs(k[i]) ** 2 & ~k[i])

    return mixed, lambda i: x[i] > k[i].float(), to.sum(k.shape[0], lambda i: k[i])


@lib.formula(
    "[..., h, w], [h, w], [h, w] -> [..., h, w]",
    boundary={"a": ("reflect", "replicate"), "b": ("circular", "zeros"), "c": 1.5},
)
def boundaries(a, b, c):
    return lambda i, j: a[i - 2, j + 1] * b[i + 1, j - 1] + a[i + 1, j] * c[i - 1, 2 * j]


@lib.formula("[m, n] -> [n], [m], int64[m], []")
def reductions(a):
    m, n = a.shape
    return (
        lambda j: to.amin(m, lambda i: a[i, j]),
        lambda i: to.amax(n, lambda j: a[i, j]),
        lambda i: to.argmax(n, lambda j: a[i, j]),
        to.sum((m, n), lambda i, j: a[i, j] ** 2),
    )


@lib.formula("[m, d], [n, d] -> [m]")
def nested(x, y):
    def distance2(i, j):
        return to.sum(x.shape[1], lambda k: (x[i, k] - y[j, k]) ** 2)

    return lambda i: to.amin(y.shape[0], lambda j: distance2(i, j))


@lib.formula("[m, d], [n, d] -> [m, d]")
def softmax_of_products(x, y):
    n, d = y.shape
    score = lambda i, j: to.sum(d, lambda k: x[i, k] * y[j, k])
    weight = lambda i, j: to.exp(score(i, j) - to.amax(n, lambda k: score(i, k)))
    total = lambda i: to.sum(n, lambda j: weight(i, j))
    return lambda i, k: to.sum(n, lambda j: weight(i, j) * y[j, k]) / total(i)


@lib.formula("int64[m + 1], int64[z], [z], [m] -> [m], [m]")
def ranges(starts, columns, entries, x):
    def row(i):
        return to.sum(to.range(starts[i], starts[i + 1]), lambda k: entries[k] * x[columns[k]])

    return row, lambda i: to.sum(to.range(0, i + 1), lambda k: x[k] * x[i])


@lib.formula("[..., n], int64[n], [bins] -> [..., bins]", boundary="zeros")
def stages(x, ids, prior):
    taps = to.table([*(k / 40 for k in range(40)), -math.inf, math.nan])
    counts = to.scatter_add(prior.shape, x.shape, lambda k: ((ids[k],), x[k] * taps[k % 40]))
    soft = to.stage(prior.shape, lambda k: to.tanh(to.erf(counts[k] / 9) + prior[k]), "circular")
    return lambda i: soft[i - 1] * soft[i + 1] + soft[i] + soft[i + 2]


@lib.formula("[n] -> [n // step], [n]")
def checked(x, step: int = 3, reach: int = 1):
    return lambda i: x[i * step + reach], lambda i: to.sum(to.range(i, i + reach), lambda k: x[k])


@lib.formula("[..., n], [n] -> [..., n], [...]")
def rows(x, weight):
    top = to.amax(x.shape[0], lambda k: x[k])
    total = to.sum(x.shape[0], lambda k: to.exp(x[k] - top))
    return lambda i: to.exp(x[i] - top) / total * weight[i], top + to.log(total)


@lib.formula("[m, k], [k, n] -> [m, n], [5, n]", boundary="zeros")
def products(a, b):
    return (
        lambda i, j: to.sum(a.shape[1], lambda k: a[i, k] * b[k, j]),
        lambda p, j: to.sum((6, 7), lambda k, q: b[k, j + p - q] * b[q, j]),
    )


@lib.formula("[n] -> int64[n]", boundary="circular")
def large_indices(x):
    (n,) = x.shape
    near = lambda i: (i - 5 * n) // 7 + (3 - i) % n + i // (2 - n) + to.minimum(i, 9)
    return lambda i: near(i) + i * 2**22 + i * i * n + (x[50 * i] > x[i * 2**31 - 1]).long()


@lib.formula("int64[n] -> int64[n]")
def counted(ids, base: float = 2.0):
    (n,) = ids.shape
    bins = (to.log(n.float()) / to.log(base)).long()
    counts = to.scatter_add(bins, n, lambda k: ((ids[k],), k % 3), "zeros")
    return lambda i: counts[ids[i]] + to.amax(bins, lambda b: counts[b])


@lib.formula("[..., t, c], [c] -> [..., t, c]")
def channels(x, decay):
    return to.recurrence(x.shape, lambda y, t, c: to.tanh(decay[c] * y[t - 1, c] + x[t, c]), 0)


@lib.formula("[..., t], [t] -> [..., t]")
def linear_row(x, gate):
    return to.recurrence(x.shape, lambda y, t: to.sigmoid(gate[t]) * y[t - 1] + x[t], 0.5)


@lib.formula("[t, c], [c, n] -> [c]", boundary="circular")
def sums_inside_steps(x, w):
    def step(t, h):
        total = lambda c, j: to.sum(w.shape[1], lambda k: w[c, k + j] * to.sin(h[c] + k))
        return (lambda c: to.tanh(x[t, c] + to.amin(12, lambda j: total(c, j) + j / 8))), None

    return to.scan(x.shape[0], step, x[0])[0]


@lib.formula("[h, w], [h, w] -> [h, w]", boundary="circular")
def field_in_time(start, rate, steps: int):
    def step(t, u):
        return (lambda i, j: to.sin(u[i - 1, j] - u[i, j + 1]) * rate[i, j] / 4), None

    return to.scan(steps, step, start)[0]


@lib.formula("[n], int64[n] -> [n], [7], [n]")
def notation(x, k):
    special = x.erfc() + x.tanh().erfinv() / 9 + (x * x + 1).lgamma() + (x * x + 1).digamma()
    extreme = to.scatter_max(7, x.shape, lambda i: ((k[i] >> 1) % 7, x[i]))
    drawn = lambda i: uniform(key_at(k[0], [i])) * x[i].half() + x[i].bfloat16()
    return special, extreme, drawn


@lib.formula("[..., 2 * n], bool[n], int64[n] -> [..., 2 * n], [..., n]", boundary="circular")
def neighbours(x, mask, k):
    n = mask.shape[0]
    halves = lambda i: to.where(mask[i], x[i] * x[i + n], x[2 * i + 1] * x[2 * i] * k[n - 1 - i])
    return lambda i: x[i - 5] * x[i - 3] + x[i - 2] * x[i + 9], halves


@lib.formula("[n] -> [n]")
def on_scalars(x, a: float = 0.3, k: int = 7):
    reals = sum(getattr(to, name)(a) for name in UNARY) + to.atan2(a, 2) + a**a + a // 0.2 + a % 0.2
    whole = (k**k // 5 % 9 & ~k | 1) ^ to.minimum(to.abs(-k), to.maximum(to.sign(k), 3))
    chosen = to.where(((a < 1) & (a <= 2) & (k != 3) | (k == 9)) & ~to.isnan(a), whole, k)
    return lambda i: x[(i.float() * a).long()] * reals + chosen


@dataclass(frozen=True)
class Case:
    op: to.Op
    inputs: list  # tensors, and the shapes of random ones
    dtype: torch.dtype = torch.float32
    attributes: dict = field(default_factory=dict)
    offset: int = 0  # of the random tensors in their memory

    def results(self, device="cpu"):
        """The outputs, then the gradients, from the same numbers on any device."""
        random = torch.Generator().manual_seed(0)

        def make(spec):
            if isinstance(spec, torch.Tensor):
                return spec.to(device)
            numbers = torch.randn(self.offset + math.prod(spec), generator=random, device="cpu")
            return numbers.to(device, self.dtype)[self.offset :].view(spec)

        inputs = [make(spec) for spec in self.inputs]
        reals = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        outputs = self.op(*inputs, **self.attributes)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        smooth = [y for y in outputs if y.requires_grad]
        seeds = [make(y.shape) for y in smooth]
        gradients = torch.autograd.grad(smooth, reals, seeds) if smooth else ()
        return [tensor.detach().cpu() for tensor in (*outputs, *gradients)]

    def assert_like_cpu(self, results):
        # Sums differ in their order, and the math libraries in their last bits.
        tolerance = max(2 * torch.finfo(self.dtype).eps, torch.finfo(self.dtype).eps ** 0.7)
        for got, wanted in zip(results, self.results("cpu"), strict=True):
            if not wanted.is_floating_point():
                assert torch.equal(got, wanted)
                continue
            scale = wanted.nan_to_num(0, 0, 0).abs().max().item() if wanted.numel() else 0
            torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance * scale)


def ids(count, bound):
    return torch.arange(count) * 7919 % bound


ROW_STARTS = torch.tensor([0, 0, 3, 700, 701, 701, 733])

# The sizes give teams within a warp, across a block and across blocks, along either axis.
CASES = {
    "primitives": Case(primitives, [(3, 701), (701,)]),
    "primitives-float64": Case(primitives, [(1301,), (1301,)], torch.float64),
    "integers": Case(integers, [ids(1500, 201) - 100, (1500,)]),
    "boundaries": Case(boundaries, [(3, 19, 37), (19, 37), (19, 37)]),
    "boundaries-thin": Case(boundaries, [(3, 1, 2), (1, 2), (1, 2)]),
    "boundaries-empty": Case(boundaries, [(0, 4, 5), (4, 5), (4, 5)]),
    "reductions": Case(reductions, [(45, 70)]),
    "reductions-wide": Case(reductions, [(2, 20011)]),
    "reductions-tall": Case(reductions, [(1201, 37)]),
    "reductions-single": Case(reductions, [(1, 1)]),
    "reductions-float16": Case(reductions, [(45, 300)], torch.float16),
    "nested": Case(nested, [(33, 5), (150, 5)]),
    "nested-deep": Case(nested, [(3, 300), (4, 300)]),
    "ranges": Case(ranges, [ROW_STARTS, ids(733, 6), (733,), (6,)]),
    "stages": Case(stages, [(2, 900), ids(900, 23), (23,)]),
    "stages-bfloat16": Case(stages, [(2, 900), ids(900, 23).int(), (23,)], torch.bfloat16),
    "checked": Case(checked, [(1000,)], attributes={"step": 7}),
    "rows-short": Case(rows, [(301, 3), (3,)]),
    "rows": Case(rows, [(11, 700), (700,)]),
    "rows-split": Case(rows, [(2, 17001), (17001,)]),
    "products": Case(products, [(9, 70), (70, 41)]),
    "products-thin": Case(products, [(1, 2), (2, 1)]),
    "library": Case(softmax_of_products, [(1030, 9), (35, 9)]),
    "counted": Case(counted, [ids(700, 13)]),
    "notation": Case(notation, [(701,), ids(701, 99)]),
    "large_indices": Case(large_indices, [(2501,)]),
    "channels": Case(channels, [(3, 11, 101), (101,)]),
    "scalars": Case(on_scalars, [(41,)]),
    # With lengths that are multiples of a pack's.
    "boundaries-packs": Case(boundaries, [(3, 5, 8), (5, 8), (5, 8)]),
    "neighbours": Case(neighbours, [(3, 48), ids(24, 3) > 0, ids(24, 5)]),
    "neighbours-one-pack": Case(neighbours, [(3, 16), ids(8, 3) > 0, ids(8, 5)]),
    "neighbours-misaligned": Case(neighbours, [(3, 48), ids(24, 3) > 0, ids(24, 5)], offset=1),
    "reductions-packs": Case(reductions, [(1201, 40)], torch.float16),
    "rows-packs": Case(rows, [(11, 24), (24,)]),
    "rows-registers": Case(rows, [(5, 516), (516,)]),
    "field-packs": Case(field_in_time, [(19, 12), (19, 12)], attributes={"steps": 7}),
    "sums-in-steps": Case(sums_inside_steps, [(5, 7), (7, 13)]),
    "row": Case(linear_row, [(2, 1003), (1003,)]),
    "field": Case(field_in_time, [(19, 21), (19, 21)], attributes={"steps": 7}),
}

WORKLOAD_SHAPES = {
    "swiglu": [(13, 301)] * 2,
    "mish": [(13, 301)],
    "heat": [(2, 23, 67)] * 2,
    "wave": [(11, 10, 37)] * 3,
    "rms_norm": [(70, 300), (300,)],
    "gauss_sum": [(130, 3), (601, 3), (601,)],
    "correlation": [(2, 18, 6, 19)] * 2,
    "resample": [(3, 19, 37), (19, 37), (19, 37)],
}
WORKLOAD_CASES = {name: Case(workload_op(name), shapes) for name, shapes in WORKLOAD_SHAPES.items()}
WORKLOAD_CASES |= {
    "heat-packs": Case(workload_op("heat"), [(2, 23, 68)] * 2),
    "wave-packs": Case(workload_op("wave"), [(11, 10, 4)] * 3),
    "swiglu-packs": Case(workload_op("swiglu"), [(13, 304)] * 2, torch.bfloat16),
    "rms_norm-packs": Case(workload_op("rms_norm"), [(70, 328), (328,)], torch.bfloat16),
    "rms_norm-float64": Case(workload_op("rms_norm"), [(3, 64), (64,)], torch.float64),
    "rms_norm-misaligned": Case(workload_op("rms_norm"), [(7, 328), (328,)], offset=3),
}
ALL_CASES = CASES | WORKLOAD_CASES

if __name__ == "__main__":
    torch.save({name: ALL_CASES[name].results() for name in sys.argv[2:]}, sys.argv[1])
