"""What the passes over loops of steps save, as counts like those of test_plans.py."""

import math

import pytest

import torch_ops as to
from tests.formulas.plans import counts

on_both = pytest.mark.parametrize("device", ["cpu", "cuda"])


def gated(a):
    return to.recurrence(a.shape, lambda h, t, c: to.tanh(a[t, c] * h[t - 1, c] + 1), boundary=0)


def readout(a):
    h = gated(a)
    return lambda t: to.sum(a.shape[1], lambda c: h[t, c] ** 2)


def total(a):
    h = gated(a)
    return lambda c: to.sum(a.shape[0], lambda t: h[t, c])


def last(a):
    h = gated(a)
    return lambda c: h[a.shape[0] - 1, c]


def differences(a):
    h = gated(a)
    return lambda t, c: h[t + 1, c] - h[t - 2, c]


def roughness(a):
    h = gated(a)
    return lambda c: to.sum(a.shape[0] - 1, lambda t: (h[t + 1, c] - h[t, c]) ** 2)


def stacked(a):
    return last(gated(a))


def heat(start, rate, steps: int):
    def step(t, u):
        return (lambda i, j: u[i, j] + rate[i, j] * (u[i - 1, j] + u[i, j + 1]) / 8), None

    return to.scan(steps, step, start)[0]


def heat_counts(steps, **options):
    shapes = "[h, w], [h, w] -> [h, w]"
    return counts(heat, shapes, [(4, 5)] * 2, boundary="circular", h=4, w=5, steps=steps, **options)


READERS = [
    (readout, "t"),
    (total, "c"),
    (last, "c"),
    (differences, "t, c"),
    (stacked, "c"),
    (roughness, "c"),
]


def memory(function, output, t, **options):
    return counts(function, f"[t, c] -> [{output}]", [(t, 3)], t=t, c=3, **options)["allocated"]


@on_both
@pytest.mark.parametrize(("function", "output"), READERS)
def test_a_state_that_is_read_in_step_takes_no_more_memory_for_more_steps(function, output, device):
    assert memory(function, output, 100, device=device) == memory(
        function, output, 10, device=device
    )


@on_both
@pytest.mark.parametrize(("function", "output"), READERS)
def test_a_gradient_keeps_about_the_root_of_the_steps(function, output, device):
    few, many = (memory(function, output, t, device=device, backward=True) for t in (100, 1000))
    assert few < many <= 3.5 * few


def test_a_field_is_stored_once_a_step_and_runs_several_steps_at_a_time():
    found = heat_counts(9)
    assert found["writes"] == (9 + 2) * 20
    assert found["skewed"] == 9


def test_a_field_on_a_gpu_takes_one_launch_a_step():
    assert (
        heat_counts(9, device="cuda")["launches"] - heat_counts(4, device="cuda")["launches"] == 5
    )


@on_both
@pytest.mark.parametrize("backward", [False, True])
def test_independent_channels_take_no_launch_for_each_step(backward, device):
    few, many = (
        counts(gated, "[t, c] -> [t, c]", [(t, 3)], device, backward, t=t, c=3) for t in (4, 40)
    )
    assert few["launches"] == many["launches"]


def test_a_gradient_keeps_the_one_value_that_it_needs_of_three_fields():
    def three(gain, steps: int):
        def step(t, state):
            a, b, c = state
            return (lambda i: gain[i] * (a[i] + b[i] - c[i]) / 4, a, b), None

        return to.scan(steps, step, (gain,) * 3, checkpoint=100)[0][0]

    assert counts(three, "[n] -> [n]", [(5,)], backward=True, n=5, steps=100)["allocated"] < 150 * 5


def test_a_wavefront_has_a_vector_for_each_diagonal():
    def warped(cost):
        best = lambda r, i, j: cost[i, j] + to.minimum(r[i - 1, j], r[i, j - 1])
        edge = lambda i, j: to.where(i + j == -1, 0, math.inf)
        return to.recurrence(cost.shape, best, edge)[cost.shape[0] - 1, cost.shape[1] - 1]

    found = counts(warped, "[m, n] -> []", [(6, 30)], m=6, n=30)
    assert found["lanes"] >= 6 * 30 and found["allocated"] == 2 * 6


def test_a_filter_runs_its_vectors_along_the_signals():
    def all_pole(x, a):
        taps = lambda y, t: to.sum(a.shape[0], lambda k: a[k] * y[t - 1 - k] / 9)
        return to.recurrence(x.shape, lambda y, t: x[t] - taps(y, t), boundary=0)

    found = counts(
        all_pole, "[t], [m] -> [t]", [(5, 40), (5, 6)], batched=True, t=40, m=6, batch0=5
    )
    assert found["scattered"] <= 2 * 5 * 40 + 5 * 6  # the three transpositions


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_linear_row_on_a_gpu_is_cut_into_blocks(reverse, backward):
    def row(a, b):
        step = lambda t, h: (a[t] * h / 4 - b[t],) * 2
        return to.scan(a.shape[0], step, b[1], reverse=reverse)[::-1]

    found = counts(row, "[t], [t] -> [t], []", [(390,)] * 2, "cuda", backward, t=390)
    assert found["serial"] <= 7 * 21
