"""Attributes, keywords and defaults, and inputs that are written in place."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library(
    "arguments",
    code="""
    #include <torch_ops/kernel.h>

    void add_into(torch_ops::View<float, 1> x, torch_ops::View<const float, 1> y) {
      for (int64_t i = 0; i < x.size(0); ++i) x(i) += y(i);
    }
    """,
)


@lib.formula
def affine(x, dt: float = 0.1, steps: int = 1, *, negate: bool = False):
    return to.where(negate, -x, x) + dt * steps


@lib.kernel("[...], [...] -> ", mutates=["x"], dtypes=[torch.float32])
def add_into(x, y): ...


add_into.register_backward(lambda grad_out: (grad_out, grad_out))


def test_arguments_go_by_position_keyword_or_default(device):
    x = torch.ones(2, dtype=torch.float64)
    for call in (affine, lib.affine, torch.ops.arguments.affine, affine.function.apply):
        assert call(x).tolist() == [1.1] * 2
        assert call(x, 2, negate=True).tolist() == [1] * 2
        assert call(steps=3, dt=0.5, x=x).tolist() == [2.5] * 2


def test_numpy_scalars_are_numbers():
    assert affine(torch.ones(1), np.float32(0.5), np.int64(4), negate=np.True_).item() == 1
    assert affine(np.float32(2), 0.5).item() == 2.5


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {"dt": torch.ones((), requires_grad=True)}, "float for 'dt'.*drop the annotation"),
        ((), {"steps": 2.5}, "an int of 64 bits for 'steps', but got 2.5"),
        ((), {"steps": 2**63}, "an int of 64 bits for 'steps'"),
        ((), {"negate": "yes"}, "a bool for 'negate', but got 'yes'"),
        ((None,), {}, "a float for 'dt', but got None"),
        ((), {"td": 1}, "no parameter 'td', only x, dt, steps, negate"),
        ((1.0,), {"dt": 1}, "two values for 'dt'"),
        ((1.0, 1, True, 5), {}, "at most 4 arguments, but got 5"),
    ],
)
def test_a_wrong_argument_is_named(args, kwargs, message):
    with pytest.raises(RuntimeError, match=f"arguments::affine.*test_arguments.py.*{message}"):
        affine(torch.ones(2), *args, **kwargs)


def test_a_missing_or_unfit_tensor_is_named():
    with pytest.raises(RuntimeError, match="'x' is missing"):
        affine(dt=1.0)
    for value in ([1.0], np.ones(1), None):
        with pytest.raises(RuntimeError, match="expected a tensor for 'x'"):
            affine(value)


def test_defaults_that_a_schema_cannot_spell(device):
    @lib.formula
    def defaults(x, a: float = math.inf, b: float = math.nan, c: float = -0.0, d: int = -(2**63)):
        return a, b, 1 / c, d

    for call in (defaults, torch.ops.arguments.defaults):
        got = [value.item() for value in call(torch.ones(1))]
        assert str(got) == str([math.inf, math.nan, -math.inf, -(2**63)])


def test_a_tensor_may_default_to_a_number(device):
    @lib.formula
    def scaled(x, factor=2.0):
        return x * factor

    assert scaled(torch.ones(1)).item() == 2


def test_a_thousand_values_cause_one_build(builds):
    @lib.formula
    def offset(x, by: float, times: int):
        return x + by * times + 0.25

    for k in range(1000):
        assert offset(torch.zeros(1), k / 2, k).item() == k * k / 2 + 0.25
    assert len(builds) == 1


def test_a_strided_input_gets_the_write():
    base = torch.zeros(3, 4)
    assert add_into(base.t()[1:3], torch.arange(3.0)) is None
    assert base.tolist() == [[0, k, k, 0] for k in range(3)]


def test_a_write_that_cannot_be_right_raises_and_changes_nothing():
    x = torch.zeros(4)
    for written, other, message in [
        (x[:1].expand(4), torch.ones(4), "share one place"),
        (x[1:], x[:3], "partly overlaps 'y'"),
        (x, torch.ones(2, 4), "cannot be broadcast"),
        (x.detach().requires_grad_(), torch.ones(4), "leaf Variable"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            add_into(written, other)
    assert not x.any()


@pytest.mark.parametrize("call", [add_into, torch.ops.arguments.add_into])
def test_a_write_spoils_an_earlier_graph(call):
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    call(saved, torch.ones(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients_flow_through_a_write_to_a_view():
    def gradients(add):
        x, y = torch.arange(4.0, requires_grad=True), torch.ones(1, requires_grad=True)
        z = 2 * x
        add(z[::2], y)
        return torch.autograd.grad(z.square().sum(), (x, y))

    assert_close(gradients(add_into), gradients(torch.Tensor.add_))
