"""Formulas that hold matrix products, against eager PyTorch and torch.compile."""

import functools
import itertools
import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from measure import forward, medians, peak_bytes, training
from report import Settings, Table, compiled, operator
from speed import race, tabulate
from workloads import Workload, make

import torch_ops as to

MIB = 1 << 20
MODES = ("forward", "training")
DTYPES = (torch.float32, torch.bfloat16)
# Batch, rows, columns and terms.
BARE = [
    (1, 16, 16, 16), (1, 64, 64, 64), (1, 256, 256, 256), (1, 1024, 1024, 1024),
    (1, 4096, 4096, 4096), (1, 4096, 64, 256), (1, 64, 4096, 256), (1, 256, 8192, 576),
    (64, 16, 16, 16), (32, 128, 128, 64), (1, 1, 4096, 4096),
]  # fmt: skip


def bare(flips: tuple[bool, bool], batch: int, m: int, n: int, k: int) -> Workload:
    """`flips` says of each operand whether it is stored transposed."""
    left, right = (-1 if flip else 1 for flip in flips)

    def product(a, b):
        term = lambda i, j: lambda t: a[(i, t)[::left]] * b[(t, j)[::right]]
        return lambda i, j: to.sum(a.shape[::left][1], term(i, j))

    def plain(a, b):
        return (a.mT if flips[0] else a) @ (b.mT if flips[1] else b)

    product.__name__ += "_" + "".join("nt"[flip] for flip in flips)
    axes = ", ".join(("m", "k")[::left]), ", ".join(("k", "n")[::right])
    lead = (batch,) * (batch > 1)
    timed = [(*lead, *(m, k)[::left]), (*lead, *(k, n)[::right])]
    shapes = "[..., {}], [..., {}] -> [..., m, n]".format(*axes)
    return Workload(product, plain, shapes, None, timed, [(5, 9)[::left], (9, 7)[::right]])


def scaled(*shape):
    """A weight under which activations keep their size."""
    return lambda: (torch.randn(shape) / math.prod(shape[1:]) ** 0.5).requires_grad_()


def linear_cross_entropy(x, w, label):
    (m, d), n = x.shape, w.shape[0]
    logit = to.stage((m, n), lambda i, j: to.sum(d, lambda k: x[i, k] * w[j, k]))
    top = to.stage(m, lambda i: to.amax(n, lambda j: logit[i, j]))
    total = to.stage(m, lambda i: to.sum(n, lambda j: to.exp(logit[i, j] - top[i])))
    return to.sum(m, lambda i: to.log(total[i]) + top[i] - logit[i, label[i]]) / m


def linear_cross_entropy_torch(x, w, label):
    return F.cross_entropy(x @ w.T, label)


def causal_attention(q, k, v):
    n, d = k.shape

    def score(i, j):
        return 30 * to.tanh(to.sum(d, lambda c: q[i, c] * k[j, c]) * (d**-0.5 / 30))

    top = to.stage(n, lambda i: to.amax(i + 1, lambda j: score(i, j)))
    weight = lambda i, j: to.exp(score(i, j) - top[i])
    total = to.stage(n, lambda i: to.sum(i + 1, lambda j: weight(i, j)))
    return lambda i, c: to.sum(i + 1, lambda j: weight(i, j) * v[j, c]) / total[i]


def masked_attention(q, k, v):
    n, d = k.shape

    def capped(i, j):
        product = to.sum(d, lambda c: q[i, c] * k[j, c])
        return to.where(j <= i, 30 * to.tanh(product * (d**-0.5 / 30)), -math.inf)

    score = to.stage((n, n), capped)
    top = to.stage(n, lambda i: to.amax(n, lambda j: score[i, j]))
    weight = to.stage((n, n), lambda i, j: to.exp(score[i, j] - top[i]))
    total = to.stage(n, lambda i: to.sum(n, lambda j: weight[i, j]))
    return lambda i, c: to.sum(n, lambda j: weight[i, j] * v[j, c]) / total[i]


def attention_torch(q, k, v):
    n, d = k.shape[-2:]
    score = 30 * torch.tanh(q @ k.mT * (d**-0.5 / 30))
    future = torch.ones(n, n, dtype=torch.bool).triu(1)
    return score.masked_fill(future, -math.inf).softmax(-1) @ v


def gated_mlp(x, gate, up, down):
    h, d = gate.shape

    def hidden(j):
        a = to.sum(d, lambda k: x[k] * gate[j, k])
        return a * to.sigmoid(a) * to.sum(d, lambda k: x[k] * up[j, k])

    return lambda i: to.sum(h, lambda j: hidden(j) * down[i, j])


def gated_mlp_torch(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def lora(x, w, a, b):
    r, d = a.shape
    low = lambda j: to.sum(d, lambda k: x[k] * a[j, k])
    update = lambda i: to.sum(r, lambda j: low(j) * b[i, j])
    return lambda i: to.sum(d, lambda k: x[k] * w[i, k]) + 2 * update(i)


def lora_torch(x, w, a, b):
    return F.linear(x, w) + 2 * F.linear(F.linear(x, a), b)


def relu_layer(x, w):
    return lambda i: to.maximum(to.sum(w.shape[1], lambda k: x[k] * w[i, k]), 0)


def relu_layer_torch(x, w):
    return F.linear(x, w).relu()


def convolution(x, w):
    def pixel(o, i, j):
        return to.sum(w.shape[1:], lambda c, p, q: x[c, i + p - 1, j + q - 1] * w[o, c, p, q])

    return pixel


def convolution_torch(x, w):
    return F.conv2d(x, w, padding=1)


def deformable(x, offset, w):
    def sample(c, p, q, i, j):
        down, across = i + p - 1 + offset[0, p, q, i, j], j + q - 1 + offset[1, p, q, i, j]
        top, left = to.floor(down).long(), to.floor(across).long()
        row = lambda r: x[c, r, left] * (left + 1 - across) + x[c, r, left + 1] * (across - left)
        return row(top) * (top + 1 - down) + row(top + 1) * (down - top)

    return lambda o, i, j: to.sum(
        w.shape[1:], lambda c, p, q: sample(c, p, q, i, j) * w[o, c, p, q]
    )


def deformable_torch(x, offset, w):
    batch, channels, h, width = x.shape
    wide = torch.promote_types(x.dtype, torch.float32)  # for the positions
    taps = torch.arange(-1, 2)
    down = (torch.arange(h)[:, None] + taps[:, None, None, None]) + offset[:, 0].to(wide)
    across = (torch.arange(width) + taps[:, None, None]) + offset[:, 1].to(wide)
    grid = torch.stack([across * (2 / (width - 1)) - 1, down * (2 / (h - 1)) - 1], -1)
    patches = F.grid_sample(x.to(wide), grid.flatten(1, 3), align_corners=True)
    product = w.flatten(1) @ patches.to(x.dtype).view(batch, 9 * channels, -1)
    return product.view(batch, -1, h, width)


def gru(x, w, u):
    (steps, batch, d), h = x.shape, u.shape[2]

    def step(t, state):
        given = lambda g, b, j: to.sum(d, lambda k: x[t, b, k] * w[g, j, k])
        kept = lambda g, b, j: to.sum(h, lambda k: state[b, k] * u[g, j, k])
        a, c = to.stage((3, batch, h), given), to.stage((3, batch, h), kept)

        def cell(b, j):
            reset, update = (to.sigmoid(a[g, b, j] + c[g, b, j]) for g in range(2))
            new = to.tanh(a[2, b, j] + reset * c[2, b, j])
            return new + update * (state[b, j] - new)

        new = to.stage((batch, h), cell)
        return new, new

    return to.scan(steps, step, to.stage((batch, h), lambda b, j: 0.0))[1]


def gru_torch(x, w, u):
    state, states = x.new_zeros(x.shape[1], u.shape[2]), []
    for row in x:
        # This is all that nn.GRUCell calls.
        state = torch.gru_cell(row, state, w.flatten(0, 1), u.flatten(0, 1))
        states.append(state)
    return torch.stack(states)


def int4_row(x, packed, scale):
    def row(i):
        weight = lambda k, half: (packed[i, k] // 16**half % 16 - 8).float()
        n = packed.shape[1]
        return scale[i] * to.sum(n, lambda k: weight(k, 0) * x[k] + weight(k, 1) * x[n + k])

    return row


def int4_weights(packed, scale):
    return (torch.cat([packed % 16, packed // 16], 1).to(scale.dtype) - 8) * scale[:, None]


def labels(count, classes):
    return lambda: torch.randint(classes, (count,))


def frozen(*shape):
    return lambda: scaled(*shape)().detach()


HEADS = "[..., n, d], [..., n, d], [..., n, d] -> [..., n, d]", None
FUSED = {
    w.formula.__name__: w
    for w in (
        Workload(
            linear_cross_entropy, linear_cross_entropy_torch,
            "[m, d], [n, d], int64[m] -> []", None,
            [(2048, 576), scaled(49152, 576), labels(2048, 49152)],
            [(9, 11), (13, 11), labels(9, 13)],
        ),
        Workload(causal_attention, attention_torch, *HEADS, [(8, 1024, 64)] * 3, [(2, 13, 9)] * 3),
        Workload(masked_attention, attention_torch, *HEADS, [(8, 1024, 64)] * 3, [(2, 13, 9)] * 3),
        Workload(
            gated_mlp, gated_mlp_torch, "[..., d], [h, d], [h, d], [d, h] -> [..., d]", None,
            [(2048, 576), scaled(1536, 576), scaled(1536, 576), scaled(576, 1536)],
            [(5, 9), (11, 9), (11, 9), (9, 11)],
        ),
        Workload(
            lora, lora_torch, "[..., d], [n, d], [r, d], [n, r] -> [..., n]", None,
            [(2048, 1024), frozen(1024, 1024), scaled(16, 1024), scaled(1024, 16)],
            [(5, 9), (11, 9), (3, 9), (11, 3)],
        ),
        Workload(
            relu_layer, relu_layer_torch, "[..., d], [n, d] -> [..., n]", None,
            [(1024, 576), scaled(1536, 576)], [(5, 9), (11, 9)],
        ),
        Workload(
            convolution, convolution_torch,
            "[..., c, h, w], [o, c, 3, 3] -> [..., o, h, w]", "zeros",
            [(8, 64, 56, 56), scaled(64, 64, 3, 3)], [(2, 3, 5, 7), (6, 3, 3, 3)],
        ),
        Workload(
            deformable, deformable_torch,
            "[..., c, h, w], [..., 2, 3, 3, h, w], [o, c, 3, 3] -> [..., o, h, w]", "zeros",
            [(4, 64, 56, 56), (4, 2, 3, 3, 56, 56), scaled(64, 64, 3, 3)],
            [(2, 3, 5, 7), (2, 2, 3, 3, 5, 7), (6, 3, 3, 3)],
        ),
        Workload(
            gru, gru_torch, "[t, b, d], [3, h, d], [3, h, h] -> [t, b, h]", None,
            [(128, 32, 128), scaled(3, 128, 128), scaled(3, 128, 128)],
            [(4, 3, 9), (3, 5, 9), (3, 5, 5)],
        ),
    )
}  # fmt: skip
INT4 = Workload(
    int4_row,
    lambda x, packed, scale: int4_weights(packed, scale) @ x,
    "[2 * n], uint8[m, n], [m] -> [m]",
    None,
    [(4096,), lambda: torch.randint(256, (4096, 2048), dtype=torch.uint8), frozen(4096)],
    [(18,), lambda: torch.randint(256, (5, 9), dtype=torch.uint8), frozen(5)],
)


def bare_products(settings: Settings) -> Iterator[Table]:
    """The least speed-up over the four transpositions. torch.compile calls the same library."""
    columns = [f"{dtype}, {mode}".removeprefix("torch.") for dtype in DTYPES for mode in MODES]
    table = Table("Bare products", ["batch × rows × columns × terms", *columns], [])
    for sizes in BARE[:2] if settings.quick else BARE:
        least = dict.fromkeys(itertools.product(DTYPES, range(2)), math.inf)
        for flips, dtype in itertools.product(itertools.product((False, True), repeat=2), DTYPES):
            workload = bare(flips, *sizes)
            ours, inputs = _bare_operator(flips), make(workload.timed, dtype)
            expected = workload.plain(*inputs)
            if not (ours(*inputs) - expected).norm() <= 0.01 * expected.norm():
                raise SystemExit(f"{sizes}: the results differ from plain PyTorch's")
            rounds = 1 if math.prod(sizes) > 1 << 32 else settings.rounds
            for mode, call in enumerate(
                (forward, functools.partial(training, seed=expected.detach()))
            ):
                times = medians(
                    {"eager": call(workload.plain, inputs), "ours": call(ours, inputs)}, rounds
                )
                least[dtype, mode] = min(least[dtype, mode], times["eager"] / times["ours"])
        table.rows.append([" × ".join(map(str, sizes)), *least.values()])
    yield table


@functools.cache
def _bare_operator(flips: tuple[bool, bool]) -> to.Op:
    return operator(bare(flips, 1, 1, 1, 1))


def fused_products(settings: Settings) -> Iterator[Table]:
    races = [
        race(
            f"{name}, {dtype}".replace("torch.", ""),
            workload,
            make(settings.shapes(workload), dtype),
            settings.rounds,
            compiles=name != "gru",
        )
        for name, workload in settings.chosen(FUSED).items()
        for dtype in DTYPES
    ]
    yield from tabulate("Products with what surrounds them", races)


def product_limits(settings: Settings) -> Iterator[Table]:
    table = Table("The peak memory of training, MiB", ["workload", "eager", "compiled", "ours"], [])
    for name, workload in settings.chosen(
        FUSED, "linear_cross_entropy", "causal_attention"
    ).items():
        inputs, ours = settings.inputs(workload), operator(workload)
        seed = torch.randn_like(ours(*inputs))
        functions = workload.plain, compiled(workload.plain), ours
        table.rows.append([name, *(peak_bytes(training(f, inputs, seed)) / MIB for f in functions)])
    yield table

    table = Table(
        "Other peers", ["workload", "peer", "mode", "peer, ms", "ours, ms", "speed-up"], []
    )

    def add(name, peer, mode, theirs, ours):
        theirs, ours = medians({"peer": theirs, "ours": ours}, settings.rounds).values()
        table.rows.append([name, peer, mode, 1e3 * theirs, 1e3 * ours, theirs / ours])

    for name, workload in settings.chosen(FUSED, "causal_attention").items():
        inputs, ours = (
            [x[None].detach().requires_grad_() for x in settings.inputs(workload)],
            operator(workload),
        )
        uncapped = functools.partial(F.scaled_dot_product_attention, is_causal=True)
        for mode, call in zip(
            MODES, (forward, functools.partial(training, seed=inputs[0].detach()))
        ):
            add(name, "SDPA, with no cap", mode, call(uncapped, inputs), call(ours, inputs))
    for name, workload in settings.chosen({"int4_row": INT4}).items():
        (x, *rest), ours = settings.inputs(workload), operator(workload)
        dense = int4_weights(*rest)
        torch.testing.assert_close(ours(x, *rest), dense @ x, atol=1e-2, rtol=1e-3)
        add(
            name,
            "dense float32",
            "forward",
            forward(torch.mv, [dense, x]),
            forward(ours, [x, *rest]),
        )
    yield table
