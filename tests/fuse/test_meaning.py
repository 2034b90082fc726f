"""A fused function means what it does in eager PyTorch."""

import collections
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_ops as to
from tests.common import assert_close_with_gradients
from tests.tensors import chains, opinfo
from tests.tensors.test_calls import (
    Clipped,
    Softmax,
    Spike,
    frozen_scale,
    hidden_write,
    looked_up_earlier,
    made_buffer,
)
from tests.tensors.traced import derivatives, tensors_in

lib = to.Library("under_fuse")


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def assert_as_eager(function, *inputs, order=2):
    fused = to.fuse(function)
    found, expected = (
        derivatives(lambda *xs, f=f: tensors_in(f(*xs)), inputs, order) for f in (fused, function)
    )
    assert_close(found, expected, equal_nan=True)
    assert [y.requires_grad for y in tensors_in(fused(*inputs))] == [
        y.requires_grad for y in tensors_in(function(*inputs))
    ]


@lib.formula("[..., n] -> [..., n]", boundary="circular")
def smooth(x, weight: float = 0.5):
    return lambda i: x[i] + weight * x[i - 1]


@torch.jit.script
def scripted(x, y):
    return (x * y.exp()).sum(0)[1:].tanh() + torch.ones(1)


def masked(x, y):
    out, mask = torch.zeros_like(x), x > 0
    out[mask] = (x[mask].sqrt() - 1) / (x * y)[mask]
    out[out > 1] *= 2
    return out


def aliases(x, y):
    z = x * 2
    z.reshape(-1)[0] = 5
    z.t().reshape(-1)[1] = 7
    z.contiguous().double().mul_(y)
    z.detach()[2].add_(1)
    z.data.clamp_(max=1)
    return z.unsqueeze_(0) + x, z


def filled_through_a_view(x, y):
    out = torch.zeros(2, 4, dtype=x.dtype)
    out[1].add_(y)
    return out, out * 2


def python_things(x, y):
    assert isinstance(x, torch.Tensor) and torch.is_tensor(y) and x.dim() == 2
    assert not (torch.compiler.is_compiling() or torch.jit.is_tracing()) and x.device.type == "cpu"
    h, w = x.shape
    steps = torch.linspace(0, 1, w, dtype=x.dtype).sort(descending=True).values
    shift = int(torch.arange(h).sum()) if steps[0] > 0.5 else 0
    return sum(row / math.sqrt(w) for row in x).roll(shift) * steps + len(y) * x.shape.numel()


FUNCTIONS = {
    "ones broadcast": lambda x, y: x[:, :1] * y + x[-1:] - x[x.shape[0] // 2 :][:1],
    "negative indices": lambda x, y: (
        x[torch.tensor([-1, 0]), -2] + y[(y > 0).long() - 2][:2] + y[y.argmax() - 4]
    ),
    "max to one index": lambda x, y: (x.round() * 0 + x - x.detach()).max(1),
    "a detached output": lambda x, y: (x.detach() * 2, x * y, x > 0, y.argmin()),
    "a constant mask": lambda x, y: x[:, torch.tensor([True, False, True, True])],
    "composed in C++": lambda x, y: torch.kron(x, y[None]) + torch.dstack([x, x]).sum(),
    "written in Python": lambda x, y: F.local_response_norm(x[None], 2) + 2 / x - 2**y,
    "surrogate": lambda x, y: Spike.apply(x * y, 3.0) * x + Clipped.apply(y).sin(),
    "looked up earlier": looked_up_earlier,
    "saved output": lambda x, y: (z := Softmax.apply(x, y))[0] * z[2] + z[1][:, None],
    "an operator": lambda x, y: smooth(x * y, 0.25) + torch.ops.under_fuse.smooth(y),
    "a fused function": lambda x, y: to.fuse(torch.sin)(x) * y,
    "scripted": lambda x, y: scripted(x, y),
    "a list of tensors": lambda x, y: (
        torch.tensor([[x[0, 0], 1], [y[1], 2]], dtype=x.dtype) * y[:2]
    ),
    "out=": lambda x, y: torch.add(x.detach(), y.detach(), out=torch.empty_like(x)) * x,
    "an empty part": lambda x, y: torch.cat([x[7:], x, x[:0]]) + y[5:6].sum(),
    **{
        f.__name__: f
        for f in (
            frozen_scale,
            hidden_write,
            made_buffer,
            masked,
            aliases,
            filled_through_a_view,
            python_things,
        )
    },
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_to_second_order(function, ops):
    assert_as_eager(function, leaf(3, 4), leaf(4), order=1 if function is masked else 2)


@pytest.mark.parametrize(
    "start", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(40, 1500, 40))]
)
def test_random_chains(start, ops):
    run = lambda case: to.fuse(case.function)
    assert sum(chains.check(seed, run) for seed in range(start, start + 40)) >= 35


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "part", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 8))]
)
def test_pytorchs_samples(part, ops):
    compared = 0
    for name in sorted(opinfo.OPS)[part::8]:
        for dtype in (torch.float64, torch.uint8):
            for function, inputs, _ in opinfo.cases(opinfo.OPS[name], dtype, 2, widens=False):
                try:
                    found, expected = to.fuse(function)(*inputs), function(*inputs)
                except to.FuseError:
                    continue
                rtol = 1e-2 if name in ("half", "bfloat16") else 1e-4
                assert_close(found, expected, equal_nan=True, rtol=rtol, atol=1e-4, msg=name)
                compared += 1
    assert compared > 100


def test_dtypes_promote_and_wrap(ops):
    def mixed(byte, half, single):
        wrapped = (byte * 3 + 200) // 2
        scalar = torch.tensor(2.0, dtype=torch.float64)
        return (
            wrapped,
            ~byte,
            byte.sum(),
            byte / 2,
            half * scalar,
            half + single,
            (single * 999).bfloat16().float(),
            wrapped.int() << 29,
        )

    inputs = torch.arange(0, 250, 50, dtype=torch.uint8), torch.randn(5).half(), torch.randn(5)
    assert_close(to.fuse(mixed)(*inputs), mixed(*inputs))


def test_arguments_and_results_nest(ops):
    Pair = collections.namedtuple("Pair", "first second")

    @to.fuse
    def nested(pair, options, *more, mode="sum", bias=None):
        total = pair.first * options["scale"] + sum(more) + options["rows"][0]
        return {
            "total": getattr(total, mode)(),
            "as given": pair.second,
            "others": (total.shape, mode, bias, [total, total]),
        }

    x, y = leaf(3), leaf(3)
    for scale, mode in ((2, "sum"), (2.5, "mean"), (y, "sum")):
        arguments = Pair(x, y), {"scale": scale, "rows": [y]}, x, 1
        found, expected = nested(*arguments, mode=mode), nested.__wrapped__(*arguments, mode=mode)
        assert_close(found["total"], expected["total"])
        assert found["as given"] is y and found["others"][:3] == ((3,), mode, None)
        assert type(found["others"][0][0]) is int and found["others"][3][0] is found["others"][3][1]


def test_outputs_take_eagers_memory_order():
    def plain(x, weight):
        return F.silu(x) * weight[:, None, None], x.transpose(0, 3) + 1

    x, weight = leaf(2, 5, 3, 4).to(memory_format=torch.channels_last), leaf(5)
    found, expected = to.fuse(plain)(x, weight), plain(x, weight)
    assert [y.stride() for y in found] == [y.stride() for y in expected]
    assert_close_with_gradients(found, expected, [x, weight])


def test_writes_to_arguments_and_buffers():
    def update(p, grad):
        p[1:].sub_(grad[1:], alpha=0.1)
        return p.clamp_(min=0)

    p, grad = torch.randn(2, 9)
    expected = update(p.clone(), grad)
    assert to.fuse(update)(p, grad) is p
    assert_close(p, expected)
    with pytest.raises(to.FuseError, match="overlaps"):
        to.fuse(update)(p[1:], p[:-1])

    plain, fused, x = torch.nn.BatchNorm1d(3), to.fuse(torch.nn.BatchNorm1d(3)), torch.randn(7, 3)
    for _ in range(2):
        assert_close(fused(x), plain(x))
    assert_close(fused.state_dict(), plain.state_dict())
    assert not fused.running_mean.requires_grad


def test_autocast_gives_eagers_dtypes(ops):
    def plain(x, weight):
        return (y := F.linear(x, weight)), F.mse_loss(y, x), torch.is_autocast_enabled("cpu")

    fused, x = to.fuse(plain), torch.randn(3, 3)
    for is_on in (True, False):
        with torch.autocast("cpu", enabled=is_on):
            assert_close(fused(x, x), plain(x, x), rtol=3e-2, atol=3e-2)


def test_complex_and_random_numbers():
    rotate = lambda x: torch.view_as_real(
        torch.view_as_complex(x) * torch.polar(x[:, 0].abs(), x[:, 1])
    ).abs()
    assert_as_eager(rotate, leaf(5, 2), order=1)
    noisy = to.fuse(
        lambda x: F.dropout(x, 0.5) + 0 * torch.randn(len(x)) + torch.empty(1).uniform_() * 0
    )
    x = torch.ones(1000, requires_grad=True)
    first, second = noisy(x), noisy(x)
    assert not torch.equal(first, second) and torch.equal(
        torch.autograd.grad(first.sum(), x)[0], first
    )


def test_an_assertion_is_checked_in_each_call():
    @to.fuse
    def checked(x):
        torch._assert_async((x > 0).all())
        return x.log()

    assert checked(torch.ones(3)).tolist() == [0, 0, 0]
    with pytest.raises(RuntimeError, match="_assert_async"):
        checked(-torch.ones(3))


def test_transforms():
    plain = lambda x: (x.sin() * x.roll(1)).sum()
    fused, x = to.fuse(plain), torch.randn(4, 3)
    for transform in (torch.vmap, lambda f: torch.vmap(torch.func.grad(f)), torch.func.jacfwd):
        assert_close(transform(fused)(x), transform(plain)(x))


def test_a_fused_function_keeps_its_meaning_in_a_formula():
    @to.fuse
    def picked(x, index, scale=2.0, flip=True):
        return x[index].flip(0) * scale if flip else x[index]

    op = lib.formula("[n], int64[m] -> [m]")(picked)
    x, index = torch.randn(5), torch.tensor([-1, 2])
    assert_close(op(x, index, 3.0), picked.__wrapped__(x, index, 3.0))


def test_explain(builds):
    def plain(x, weight, shift):
        return x.softmax(-1) * weight + shift

    text = to.explain(to.fuse(plain), leaf(3, 4), leaf(4), leaf(4))
    assert "exp(" in text and "lanes" in text and text.endswith("the backward saves: x0, x1")
    assert "the backward saves: no input" in to.explain(smooth) and not builds
