"""Attempts to get a stale result from a fused function, and what a new call costs."""

import contextlib
import copy
import functools
import gc
import io
import math
import pickle
import threading
import types
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_ops as to
from torch_ops._fuse import fused as fused_module
from torch_ops._fuse.recorder import Recorder

SCALE, OFFSET = 2.0, torch.zeros(3)


@to.fuse
def with_globals(x):
    return (lambda: x * SCALE + OFFSET)()


def agree(fused, *args):
    assert_close(fused(*args), fused.__wrapped__(*args), equal_nan=True)


def test_a_changed_global(ops, monkeypatch):
    x = torch.randn(3)
    for name, value in [
        ("SCALE", 2.0),
        ("SCALE", 3.0),
        ("SCALE", -0.0),
        ("OFFSET", x + 1),
        ("SCALE", x),
        ("SCALE", 4),
    ]:
        monkeypatch.setitem(globals(), name, value)
        agree(with_globals, x)
    OFFSET.add_(1)
    agree(with_globals, x)


def test_what_a_function_captures(ops):
    gain, weights, activation = 1.5, [torch.randn(3, requires_grad=True)], torch.sin
    fused, x = (
        to.fuse(lambda x, power=2: activation(gain * x * weights[0]) ** power),
        torch.randn(3),
    )
    agree(fused, x)
    gain, weights[0] = 2.5, torch.randn(1, requires_grad=True)
    agree(fused, x)
    activation = torch.cos
    fused.__wrapped__.__defaults__ = (2,)
    agree(fused, x)
    assert_close(*(torch.autograd.grad(f(x).sum(), weights) for f in (fused, fused.__wrapped__)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.shifts, self.weight = nn.LayerNorm(3), (1, 2), nn.Parameter(torch.randn(3))
        self.register_buffer("bias", torch.randn(3))

    def forward(self, x):
        y = self.norm(x) * (1 + self.weight) + self.shifts[1]
        return y if self.training or self.bias is None else y + self.bias


CHANGES = [
    lambda m: m.eval(),
    lambda m: m.weight.data.mul_(2),
    lambda m: setattr(m, "weight", nn.Parameter(torch.randn(3))),
    lambda m: setattr(m.norm, "eps", 0.5),
    lambda m: setattr(m, "shifts", (1, 5)),
    lambda m: setattr(m, "norm", nn.Tanh()),
    lambda m: m.load_state_dict(Block().state_dict(), strict=False, assign=True),
    lambda m: setattr(m, "bias", None),
    lambda m: m.double(),
]


def test_a_module_follows_every_change(ops):
    module, x = to.fuse(Block()), torch.randn(2, 3)
    for change in [id, *CHANGES]:
        change(module)
        results = module(x), Block.forward(module, x)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), module.weight) for y in results))
    weight = torch.ones(3, dtype=torch.float64)
    assert_close(
        torch.func.functional_call(module, {"weight": weight}, x), 2 * x.tanh().double() + 5
    )


def test_a_fused_module_is_still_itself(ops):
    module, x, seen = Block(), torch.randn(2, 3), []
    keys = list(module.state_dict())
    assert to.fuse(module) is module and type(module) is Block and list(module.state_dict()) == keys
    expected = module(x)
    torch.save(module, stored := io.BytesIO())
    for twin in (
        copy.deepcopy(module),
        torch.load(io.BytesIO(stored.getvalue()), weights_only=False),
    ):
        assert_close(twin(x), expected)
        twin.weight.data += 1
        assert_close(twin(x), Block.forward(twin, x))
    module.register_forward_hook(lambda *_: seen.append(1))
    assert_close([module(x), module(x)], [expected] * 2)
    assert len(seen) == 2 and pickle.loads(pickle.dumps(with_globals)) is with_globals
    module.norm.register_forward_hook(lambda *_: None)
    with pytest.raises(to.FuseError, match="hook"):
        module(x)


def test_methods_and_partials(ops):
    class Scaler:
        def __init__(self, gain):
            self.gain = gain

        def plain(self, x):
            return x * self.gain

        fused = to.fuse(plain)

    first, second, x = Scaler(2.0), Scaler(torch.randn(3)), torch.randn(3)
    bound = to.fuse(functools.partial(first.plain))
    for gain in (3.0, 4.0):
        first.gain = gain
        assert_close(
            [first.fused(x), second.fused(x), bound(x)], [x * gain, x * second.gain, x * gain]
        )


def test_sizes_of_one_and_equal_sizes_that_later_differ(ops):
    fused = to.fuse(lambda x, y: (x + y).view(-1, x.shape[-1]).sum(0) / x.shape[0])
    for shapes in [((4, 4), (4, 4)), ((3, 5), (3, 5)), ((6, 2), (6, 2))]:
        agree(fused, *map(torch.randn, shapes))
    assert len(ops) == 1
    for shapes in [((1, 5), (3, 5)), ((3, 5), (3, 1)), ((0, 5), (1, 5)), ((3, 5), (3, 5))]:
        assert_close(
            fused(*(xs := [*map(torch.randn, shapes)])), fused.__wrapped__(*xs), equal_nan=True
        )
    with pytest.raises(RuntimeError, match="broadcast"):
        fused(torch.ones(3, 5), torch.ones(3, 4))


def test_one_tensor_twice_and_then_two(ops):
    fused, (x, y) = to.fuse(lambda a, b: a - 2 * b), torch.randn(2, 3)
    for arguments in ((x, x), (x, y), (y, y)):
        agree(fused, *arguments)


def test_a_branch_on_a_size(ops):
    fused = to.fuse(lambda x: x[:5].cumsum(0) if len(x) % 2 else x.view(2, -1).sum(0)[-3:])
    for size in range(2, 16):
        agree(fused, torch.randn(size))


def heads(x):
    b, t, d = x.shape
    q, k = x.view(b, t, 2, d // 2).transpose(1, 2).chunk(2, -1)
    scores = (q @ k.mT).masked_fill(torch.ones(t, t, dtype=torch.bool).triu(1), -math.inf)
    return (scores * d**-0.5).softmax(-1) * torch.arange(t).float().cos()


@pytest.mark.parametrize(
    "function, shape_for, most",
    [
        (lambda x: x[1:-1].tanh() - x.mean(), lambda n: [n + 4], 1),
        (lambda x: torch.nn.functional.avg_pool2d(x, 2).flatten(1), lambda n: [2, n + 4, 5], 1),
        (heads, lambda n: [2, n % 7 + 2, 4 * (n % 5 + 2)], 1),
        (lambda x: x / math.sqrt(x.shape[0]) + x.shape.numel(), lambda n: [n + 2], 2),
        (lambda x: x.reshape(len(x), 2, -1).sum(1), lambda n: [n + 2, 6], 2),
    ],
)
def test_fifty_sizes_need_no_further_build(function, shape_for, most, ops):
    fused = to.fuse(function)
    for n in range(50):
        agree(fused, torch.randn(shape_for(n)))
    assert len(ops) == most


def test_a_number_builds_once_when_it_first_changes(ops):
    fused, x = (
        to.fuse(lambda x, gain, shift, dim: (x * gain).roll(shift, 0).sum(dim)),
        torch.randn(4, 5),
    )
    for k in range(-5, 6):
        agree(fused, x, k / 2, k, 1)
    assert len(ops) == 2
    agree(fused, x, 1.0, 1, 0)
    agree(fused, x, math.inf, 1, -1)


def test_side_effects_happen_only_in_a_trace(ops):
    calls = []
    fused = to.fuse(lambda x: calls.append(len(x)) or x * 2)
    for size in (2, 2, 3, 2, 3):
        fused(torch.ones(size))
    assert calls == [2, 3]


def test_a_size_from_another_trace(ops):
    halved = functools.cache(lambda n: n // 2)
    first, second = (
        to.fuse(lambda x: x[: halved(x.shape[0])] * 1),
        to.fuse(lambda y, x: x[: halved(x.shape[0])] + y[0]),
    )
    for size in (6, 8, 10):
        agree(first, x := torch.randn(size))
        agree(second, torch.randn(3), x)


def test_the_eighth_build_warns(ops):
    fused = to.fuse(lambda x: sum(x.unbind()))
    for size in range(2, 9):
        fused(torch.ones(size))
    with pytest.warns(UserWarning, match="eighth"):
        fused(torch.ones(9))


def test_memory_is_bounded_and_no_argument_is_kept(ops, monkeypatch):
    monkeypatch.setattr(fused_module, "_MOST_PLANS", 5)
    fused = to.fuse(lambda x: x + 1)
    held = [weakref.ref(x) for x in map(torch.ones, range(2, 20)) if fused(x) is not None]
    gc.collect()
    assert len(fused._plans) == 5 and not any(reference() is not None for reference in held)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


def with_a_mask(x):
    y, mask = x * x, x > 0
    y[mask] = x[mask].sin()
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.exp() / x.shape[0],
        lambda x: (x * x).sin_()[1:].relu_(),
        lambda x: Square.apply(x * x).sin(),
        with_a_mask,
        lambda x: (x * x).sum().item(),
    ],
    ids=["saved for the backward", "written", "a written backward", "a mask", "refused"],
)
def test_a_trace_with_gradients_is_freed(function):
    def traces_alive():
        gc.collect()
        return sum(type(thing) is Recorder for thing in gc.get_objects())

    fused, x = to.fuse(function), torch.ones(9, requires_grad=True)
    held, before = weakref.ref(x), traces_alive()
    with contextlib.suppress(to.FuseError):
        fused(x)
    del x
    assert traces_alive() <= before and held() is None


def test_two_threads():
    state = types.SimpleNamespace(failures=[])
    module = Block()
    functions = [to.fuse(lambda x: Block.forward(module, x)) for _ in range(2)]

    def work(offset):
        try:
            for size in range(2 + offset, 40, 2):
                agree(functions[size // 2 % 2], torch.randn(size, 3))
                assert type(torch.zeros(2, 2) + 1) is torch.Tensor
        except Exception as error:
            state.failures.append(error)

    threads = [threading.Thread(target=work, args=[k]) for k in range(2)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert not state.failures
