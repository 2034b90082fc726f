"""Sizes at the edge, broadcasting and dtypes."""

import math

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("shapes")


@lib.formula
def times(a, b):
    return a * b


@lib.formula("[..., n], [n] -> [...]")
def weighted_sum(x, weight):
    return to.sum(x.shape[0], lambda k: x[k] * weight[k])


@lib.formula("[n] -> [n - 2]")
def inner(x):
    return lambda i: x[i + 1]


@lib.formula("[n] -> [n * a // b]")
def resized(x, a: int, b: int):
    return lambda i: x[0]


@lib.formula("[n], int64[m] -> [m]")
def take(x, index):
    return lambda i: x[index[i]]


def test_a_square_and_a_shift_through_torch_ops(device):
    @lib.formula
    def square(x):
        return x**2

    @lib.formula
    def shift(x):
        return 5 + x

    x = torch.randn(32, 32, dtype=torch.float64, requires_grad=True)
    seed = torch.randn_like(x)
    for name, value, slope in [("square", x * x, 2 * x), ("shift", 5 + x, 1)]:
        y = getattr(torch.ops.shapes, name)(x)
        assert_close(y, value)
        assert_close(torch.autograd.grad(y, x, seed)[0], slope * seed)


@pytest.mark.parametrize("shape", [(0,), (0, 4), (4, 0), (2, 0, 4)])
def test_empty_tensors(shape, device):
    x = torch.ones(shape, requires_grad=True)
    weight = torch.ones(shape[-1], requires_grad=True)
    y = weighted_sum(x, weight)
    assert_close(y, torch.zeros(shape[:-1]))
    y.backward(torch.ones_like(y))
    assert x.grad.shape == shape
    assert_close(weight.grad, torch.zeros(shape[-1]))


def test_a_scalar_broadcast_over_nothing_gets_a_zero_gradient(device):
    scale = torch.tensor(2.0, requires_grad=True)
    times(torch.ones(0), scale).sum().backward()
    assert scale.grad == 0


def test_an_empty_maximum_raises_unless_the_output_is_empty(device):
    @lib.formula("[..., n] -> [...]")
    def largest(x):
        return to.amax(x.shape[0], lambda k: x[k])

    assert largest(torch.ones(0, 0)).shape == (0,)
    with pytest.raises(IndexError, match="shapes::largest"):
        largest(torch.ones(4, 0))


def test_an_output_size_may_be_zero_but_not_negative(device):
    assert inner(torch.ones(2)).shape == (0,)
    with pytest.raises(RuntimeError, match=r"shapes::inner.*test_shapes.py.*n - 2, with n = 1"):
        inner(torch.ones(1))
    assert inner(torch.arange(3.0)).tolist() == [1]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [(1, 0, "divides by zero.*b = 0"), (2**62, 1, "overflows 64 bits"), (2**57, 1, "allocate")],
)
def test_an_impossible_size_raises_and_the_next_call_works(a, b, message, device):
    with pytest.raises(RuntimeError, match=message):
        resized(torch.ones(4), a, b)
    assert resized(torch.ones(4), 3, 2).tolist() == [1] * 6


def test_batches_broadcast_and_gradients_are_summed_back(device):
    a = torch.randn(3, 1, requires_grad=True)
    b = torch.randn(1, 4, dtype=torch.float64, requires_grad=True)
    seed = torch.randn(3, 4, dtype=torch.float64)
    assert_close(times(a, b), a * b)
    assert_close(
        torch.autograd.grad(times(a, b), (a, b), seed), torch.autograd.grad(a * b, (a, b), seed)
    )


def test_one_tensor_given_twice_gets_both_gradients(device):
    x = torch.randn(67, requires_grad=True)
    assert_close(torch.autograd.grad(times(x, x), x, torch.ones(67))[0], 2 * x)


@pytest.mark.parametrize(
    ("x", "weight", "message"),
    [
        ((1,), (5,), "'weight'.*n is 1.*do not broadcast"),
        ((), (5,), "expected at least 1 axis, but 'x'"),
        ((5,), (1, 5), "expected 1 axis, but 'weight'"),
    ],
)
def test_shapes_that_do_not_fit_name_the_argument(x, weight, message, device):
    with pytest.raises(RuntimeError, match=f"shapes::weighted_sum.*{message}"):
        weighted_sum(torch.ones(x), torch.ones(weight))


def test_batches_that_do_not_broadcast_raise(device):
    with pytest.raises(RuntimeError, match=r"'b'.*\[3\].*do not broadcast with \[2\]"):
        times(torch.ones(2), torch.ones(3))


def test_devices_must_agree_but_for_a_cpu_scalar(device):
    with pytest.raises(RuntimeError, match="'a' is on .* and 'b' on meta"):
        times(torch.ones(2), torch.ones(2, device="meta"))
    scalar = torch.tensor(3.0, device="cpu", requires_grad=True)
    assert times(torch.ones(2, device="meta"), scalar).is_meta
    times(torch.ones(2), scalar).sum().backward()
    assert (scalar.grad.item(), scalar.grad.device.type) == (2, "cpu")


def test_sixty_four_axes_are_the_limit(device):
    assert times(torch.ones([1] * 64), torch.ones(1)).dim() == 64
    with pytest.raises(RuntimeError, match="65 axes, and the limit is 64"):
        times(torch.ones([1] * 65), torch.ones(1))


@pytest.mark.parametrize(
    ("first", "second", "second_shape"),
    [
        (torch.float16, torch.bfloat16, (67,)),
        (torch.float32, torch.float64, ()),
        (torch.int64, torch.float16, (67,)),
    ],
)
def test_dtypes_promote_as_in_pytorch(first, second, second_shape, device):
    a, b = torch.arange(67).to(first), torch.full(second_shape, 1.5, dtype=second)
    assert_close(times(a, b), a * b)


def test_a_letter_keeps_its_own_dtype():
    @lib.formula("T[..., n], [n] -> T[..., n]")
    def scaled(x, weight):
        return lambda i: x[i] * weight[i]

    x = torch.ones(2, 3, dtype=torch.bfloat16, device="meta")
    assert scaled(x, torch.ones(3, device="meta")).dtype == torch.bfloat16


def test_a_dtype_that_is_not_allowed_lists_those_that_are(device):
    with pytest.raises(RuntimeError, match="int64.*allowed dtypes are float32, float64, float16"):
        times(torch.arange(3), torch.arange(3))
    with pytest.raises(RuntimeError, match="'index' is float32, but must be one of int64, int32"):
        take(torch.ones(3), torch.zeros(2))
    with pytest.raises(RuntimeError, match="'a' is Float8_e5m2"):
        times(torch.ones(3).to(torch.float8_e5m2), torch.ones(3))


def test_narrower_integers_index_by_their_values(device):
    assert take(torch.arange(300.0), torch.tensor([255, 0], dtype=torch.uint8)).tolist() == [255, 0]


@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_an_index_out_of_range_names_the_tensor(index):
    with pytest.raises(IndexError, match=rf"shapes::take.*(?=.*\bx\b)(?=.*{index})(?=.*\b3\b)"):
        take(torch.ones(3), torch.tensor([0, index]))


@pytest.mark.parametrize("number", [3, 0.1, True, 1e300, 2**70, math.nan])
def test_a_python_number_serves_for_a_tensor(number, device):
    x = torch.randn(5)
    assert_close(times(x, number), x * float(number), equal_nan=True)


def test_a_number_keeps_the_precision_of_the_computation(device):
    assert times(torch.ones(1, dtype=torch.float64), 0.1).item() == 0.1
    tiny = torch.full([1], 2.0**-14, dtype=torch.float16)
    assert_close(times(tiny, 2.0**20), torch.full([1], 64, dtype=torch.float16))


def test_a_number_cannot_stand_for_named_axes():
    with pytest.raises(RuntimeError, match="expected a tensor for 'weight', but got a number"):
        weighted_sum(torch.ones(1), 2.0)


@pytest.mark.parametrize(
    "shapes",
    [
        "[…, n], [2 × n − 1] → […, n]",
        "[...,\u00a0n]， [2*n–1]\u202f—> [...,\u200b n\u00a0]",
    ],
)
def test_typographic_characters_mean_what_they_look_like(shapes):
    op = lib.formula(shapes, name="typeset")(lambda x, w: lambda i: x[i] * w[i])
    x = torch.ones(4, 2, 3, device="meta")
    assert op(x, torch.ones(5, device="meta")).shape == x.shape
    with pytest.raises(RuntimeError, match="typeset"):
        op(x, torch.ones(4, device="meta"))
