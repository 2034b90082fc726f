"""Functions, operators and grad modes inside a formula."""

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to
from tests.common import assert_close_with_gradients
from tests.tensors.traced import Case, derivatives

lib = to.Library("inner_calls")


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, sharpness):
        ctx.save_for_backward(x)
        ctx.sharpness = sharpness
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        return grad / (1 + ctx.sharpness * ctx.saved_tensors[0].abs()) ** 2, None


class Clipped(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, grad: -grad.clamp(-0.5, 0.5))


class Softmax(torch.autograd.Function):
    """Its backward is off by a factor, so that a derived one would show."""

    @staticmethod
    def forward(x, scale):
        y = (x * scale).softmax(-1)
        return y, y.argmax(-1), y * 2

    @staticmethod
    def setup_context(ctx, inputs, outputs):
        ctx.save_for_backward(outputs[0], *inputs)

    @staticmethod
    def backward(ctx, grad, _, other):
        y, x, scale = ctx.saved_tensors
        inner = 3 * y * (grad + other - (grad * y).sum(-1, keepdim=True))
        return inner * scale, inner * x


class Shrunk(torch.autograd.Function):
    forward = staticmethod(lambda x, share=0.25: x * 2)
    setup_context = staticmethod(lambda ctx, inputs, _: setattr(ctx, "share", inputs[1]))
    backward = staticmethod(lambda ctx, grad: (grad * ctx.share, None))


shrunk = Shrunk.apply


def looked_up_earlier(x, y):
    # In PyTorch 2.11, `apply` takes no keywords.
    with_share = shrunk(y, share=3) if torch.__version__ >= "2.13" else shrunk(y, 3)
    return shrunk(x * y).sin() * with_share


def frozen_scale(x, y):
    with torch.no_grad():
        scale = x.abs().amax(-1, keepdim=True) * y[0]
    return x * scale


def hidden_write(x, y):
    z = x + y
    with torch.no_grad():
        z.mul_(3)
        z[0] = 1
    return z * z


def made_buffer(x, y):
    out = torch.zeros(3, 4, dtype=torch.float64)
    row = out[1]
    row += y
    out[2][1:] = x[0, 1:]
    weights = torch.tensor([1.0, 3, 2, 7])
    first = x + weights
    weights.mul_(int(weights[1]))
    return out.exp() + row * weights + first + (1 - out)[0] * out.shape[0]


def neuron(x, y):
    def step(t, v):
        spike = Spike.apply(v + x[t] - 0.5, 2.0)
        return (v + x[t]) * (1 - spike), spike

    if not isinstance(x, torch.Tensor):
        return to.scan(x.shape[0], step, y)[1]
    spikes = []
    for t in range(len(x)):
        y, spike = step(t, y)
        spikes.append(spike)
    return torch.stack(spikes)


def by_element(x, y):
    if isinstance(x, torch.Tensor):
        return Clipped.apply(x * y) ** 2
    return to.stage(x.shape, lambda i, j: Clipped.apply(x[i, j] * y[j]) ** 2)


def in_recurrence(x, y):
    if not isinstance(x, torch.Tensor):
        cell = lambda h, t, c: h[t - 1, c] * Spike.apply(h[t - 1, c] + y[c], 2.0) + x[t, c]
        return to.recurrence(x.shape, cell, 0.0)
    rows = [torch.zeros_like(y)]
    for row in x:
        rows.append(rows[-1] * Spike.apply(rows[-1] + y, 2.0) + row)
    return torch.stack(rows[1:])


FUNCTIONS = {
    "surrogate": lambda x, y: Spike.apply(x * y, 3.0) * x,
    "looked up earlier": looked_up_earlier,
    "whole gradient": lambda x, y: (z := Clipped.apply(y)) * x + z.sin(),
    "saved output": lambda x, y: (z := Softmax.apply(x, y))[0] * z[2] + z[1][:, None],
    **{
        f.__name__: f
        for f in (frozen_scale, hidden_write, made_buffer, neuron, by_element, in_recurrence)
    },
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_agrees_with_eager_to_second_order(function):
    inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((3, 4), (4,))]
    listed = lambda *xs: [function(*xs)]
    formula = Case(listed, inputs, listed(*inputs), is_named=True).interpreted()
    assert_close(derivatives(formula, inputs, 2), derivatives(listed, inputs, 2))


def test_a_written_backward_compiles_and_gives_forward_mode():
    op = lib.formula(name="spike")(lambda x: Spike.apply(x, 2.0) * x)
    x = torch.randn(37, requires_grad=True)
    assert_close_with_gradients(op(x), Spike.apply(x, 2.0) * x, [x])
    tangent = torch.func.jvp(op, (x,), (torch.ones(37),))[1]
    assert_close(tangent, torch.autograd.grad(op(x).sum(), x)[0])
    with pytest.raises(RuntimeError, match="not linear"):
        torch.func.jvp(lib.formula(name="clipped")(lambda x: Clipped.apply(x)), (x,), (x,))


def test_an_update_under_no_grad_keeps_the_gradient_of_a_single_value():
    def plain(x):
        y = 2 * x
        with torch.no_grad():
            y += y.round() - y
        y[y < 0] = 0
        return y

    x = torch.randn(9, requires_grad=True)
    assert_close_with_gradients(lib.formula(name="through")(plain)(x), plain(x), [x])


def test_asking_whether_it_is_a_tensor_warns():
    with pytest.warns(UserWarning, match="is None"):
        lib.formula(name="asks")(lambda x: x if isinstance(x, torch.Tensor) else 0.0)


def test_the_callers_modes_do_not_reach_the_trace():
    def function(x):
        return x * (torch.ones(1, 1) @ torch.full((1, 1), 1 / 3))[0, 0]

    expected = str(lib.formula(function))
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert str(lib.formula(function)) == expected


def test_pytorch_is_as_it_was_after_a_trace():
    before = torch.zeros
    with pytest.raises(ZeroDivisionError):
        lib.formula(name="failing")(lambda x: 1 / 0)
    assert torch.zeros is before and "apply" not in vars(torch.autograd.Function.__mro__[1])


@lib.formula("[..., n + 1], [...] -> [..., n], [...]", boundary={"x": "reflect"})
def inner(x, gain, shift: int = 1):
    return lambda i: gain * x[i - shift], x.cumsum(0).amax()


@lib.formula(mutates=["total"])
def accumulate(total, x, twice: to.Static[bool] = False):
    total += 2 * x if twice else x


@lib.formula
def rounded(x, step: float):
    return to.round(x / step) * step


rounded.register_backward(lambda out, step, grad_out: grad_out * out * step)


def test_operators_are_inlined():
    def outer(x, y):
        shifted, top = inner(x, y[:3, None][:, 0], shift=2)
        total = torch.zeros_like(shifted)
        accumulate(total, top[:, None], twice=True)
        return total + torch.ops.inner_calls.rounded(shifted, 0.5) + inner(y, 2.0)[0]

    op = lib.formula("[3, n], [n] -> [3, n - 1]")(outer)
    x, y = torch.randn(3, 6, requires_grad=True), torch.randn(6, requires_grad=True)
    assert_close_with_gradients(op(x, y), outer(x, y), [x, y])


def test_an_operator_whose_function_has_changed_is_not_inlined():
    factor = 2
    scaled = lib.formula(name="scaled")(lambda x: factor * x)
    factor = 3
    with pytest.raises(TypeError, match="no longer traces as it did"):
        lib.formula(name="caller")(lambda x: scaled(x))
