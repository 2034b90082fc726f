"""Scans and recurrences against Python loops, and what they refuse."""

import copy
import math
import pickle
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to
from tests.common import assert_close_with_gradients
from torch_ops.hosts import as_numpy

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from recurrent import RECURRENT
from recurrent_held_out import HELD_OUT

lib = to.Library("recurrences")


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def gated(checkpoint=None):
    def gated(a, b):
        step = lambda h, t, c: to.tanh(a[t, c] * h[t - 1, c] + b[t, c])
        return to.recurrence(a.shape, step, boundary=0, checkpoint=checkpoint)

    return lib.formula("[..., t, c], [..., t, c] -> [..., t, c]", name=f"gated_{checkpoint}")(gated)


def gated_torch(a, b):
    states = [torch.zeros_like((a * b)[..., 0, :])]
    for t in range(a.shape[-2]):
        states.append(torch.tanh(a[..., t, :] * states[-1] + b[..., t, :]))
    return torch.stack(states[1:], -2)


GATED = gated()


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in RECURRENT if name != "heat_large"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in HELD_OUT),
    ],
)
def test_the_workloads_match_plain_pytorch(name, device):
    workload = (RECURRENT | HELD_OUT)[name]
    arguments = [
        x.detach().double().requires_grad_(x.requires_grad)
        if torch.is_tensor(x) and x.is_floating_point()
        else x
        for x in workload.make(*workload.small)
    ]
    leaves = [x for x in arguments if torch.is_tensor(x) and x.requires_grad]
    results = workload.define(lib)(*arguments), workload.plain(*arguments)
    assert_close_with_gradients(*results, leaves)


@lib.formula(
    "[..., h, w], [h, w] -> [..., h, w], [..., steps, h, w]",
    boundary={"u": ("circular", "reflect")},
)
def two_sweeps(u, k, steps: int):
    def step(t, u):
        flux = to.stage(u.shape, lambda i, j: to.tanh(u[i + 2, j] - u[i - 1, j + 1]), "replicate")
        return (lambda i, j: u[i, j] + k[i, j] * (flux[i - 1, j] - flux[i + 1, j])), flux

    return to.scan(steps, step, u)


def two_sweeps_torch(u, k, steps):
    rows, columns = torch.arange(u.shape[-2]), torch.arange(1, u.shape[-1] + 1)
    columns[-1] -= 2
    fluxes = []
    for _ in range(steps):
        fluxes.append(torch.tanh(u.roll(-2, -2) - u.roll(1, -2)[..., columns]))
        up, down = (fluxes[-1][..., (rows + s).clamp(0, len(rows) - 1), :] for s in (-1, 1))
        u = u + k * (up - down)
    return u, torch.stack(fluxes, -3)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_rows_that_run_several_steps_at_a_time(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        for batch, h, w, steps in [
            (2, 301, 150, 9),
            (3, 64, 2100, 5),
            (2, 3, 9, 4),
            (7, 97, 40, 30),
        ]:
            u, k = doubles(batch, h, w), (0.1 * doubles(h, w)).detach()
            assert_close_with_gradients(two_sweeps(u, k, steps), two_sweeps_torch(u, k, steps), [u])
    finally:
        torch.set_num_threads(before)
    assert "SkewedSteps" in two_sweeps.source()


def test_the_interval_changes_no_bit_of_the_forward(device):
    a, b = (torch.randn(3, 41, 19, requires_grad=True) for _ in range(2))
    expected = GATED(a, b)
    assert torch.equal(GATED(a.detach(), b.detach()), expected)
    for interval in (1, 1000):
        got = gated(interval)(a, b)
        assert torch.equal(got, expected)
        assert_close_with_gradients(got, GATED(a, b), [a, b])


def test_any_number_of_steps_takes_one_build(builds):
    GATED(doubles(2, 3, 5), doubles(2, 3, 5)).sum().backward()
    builds.clear()
    for steps in (2, 30, 300):
        GATED(doubles(2, steps, 5), doubles(2, steps, 5)).sum().backward()
    assert not builds


def test_a_decaying_state_is_right_to_its_own_size(device):
    a, b = torch.full((60, 19), 0.3), torch.zeros(60, 19).index_fill(0, torch.tensor(0), 1)
    a.requires_grad_(), b.requires_grad_()
    got, expected = GATED(a, b), gated_torch(a.double(), b.double())
    assert 0 < expected.min() < 1e-30
    assert_close(got, expected.float(), rtol=1e-4, atol=0)
    gradients = [torch.autograd.grad(y[-1].sum(), [a, b]) for y in (got, expected)]
    assert_close(*gradients, rtol=1e-4, atol=0)


def test_a_gradient_summed_over_many_steps_stays_accurate(device):
    @lib.formula("[c] -> [c]")
    def drifting(rate, steps: int):
        step = lambda t, x: (lambda c: x[c] + 0.1 * rate[c], None)
        return to.scan(steps, step, to.stage(rate.shape, lambda c: 0))[0]

    rate = torch.ones(19, requires_grad=True)
    drifting(rate, 300_000).backward(torch.ones(19))
    assert_close(rate.grad, torch.full((19,), 30_000.0), rtol=1e-6, atol=0)


def test_steps_that_nothing_reads_add_nothing_to_any_derivative(device):
    @lib.formula("[..., t], int64[...] -> [...]")
    def ragged(x, length):
        y = to.recurrence(x.shape, lambda y, t: to.sqrt(y[t - 1] + x[t]), boundary=0)
        return y[length - 1]

    x = torch.tensor([[4, 7, math.nan, -9], [16, -20, 1, 1]]).double().requires_grad_()
    lengths = torch.tensor([2, 1])
    plain = lambda x: torch.stack([(x[0, 0].sqrt() + x[0, 1]).sqrt(), x[1, 0].sqrt()])
    results = []
    for function in (lambda x: ragged(x, lengths), plain):
        seed = torch.tensor([0.0, 1.0]).double().requires_grad_()  # a zero still has a slope
        (first,) = torch.autograd.grad(function(x), x, seed, create_graph=True)
        results.append((first, *torch.autograd.grad(first, [x, seed], torch.ones_like(x))))
    assert_close(*results)


def test_a_number_takes_the_kind_that_the_step_gives_it(device):
    traces = []

    @lib.formula("[t] -> [t], int64[], bool[t]")
    def mixed(x):
        def step(t, state):
            traces.append(t)
            older, old, count = state
            return (old, old + x[t], count + (x[t] > 0)), older

        (_, _, count), delayed = to.scan(x.shape[0], step, (0, 0, 0))
        seen = to.recurrence(x.shape, lambda s, t: s[t - 1] | (x[t] > 1), boundary=False)
        return delayed, count, seen

    results = [y.tolist() for y in mixed(torch.tensor([0.5, -1, 1.5, 0.25]))]
    assert results == [[0, 0, 0.5, -0.5], 3, [False, False, True, True]]
    assert len(traces) == 1


def test_a_recurrence_inside_a_function_of_indices(device):
    @lib.formula("[t], [d] -> [t, d]")
    def banks(x, decay):
        return lambda i, d: to.recurrence(x.shape, lambda y, t: decay[d] * y[t - 1] + x[t], 0)[i]

    x, decay = doubles(7), doubles(19)
    lags = torch.arange(7)[:, None] - torch.arange(7)
    weights = decay ** lags.clamp(min=0)[..., None] * (lags >= 0)[..., None]
    assert_close_with_gradients(banks(x, decay), (weights * x[:, None]).sum(1), [x, decay])


def test_half_precision_is_rounded_once(device):
    a, b = (torch.randn(2, 40, 19).bfloat16().requires_grad_() for _ in range(2))
    expected = gated_torch(a.float(), b.float()).bfloat16()
    assert_close_with_gradients(GATED(a, b), expected, [a, b], rtol=1e-2, atol=1e-4)


def test_transforms_graphs_and_pickles():
    a, b = doubles(3, 9, 5), doubles(9, 5)
    for function in (
        torch.vmap(GATED, (0, None)),
        torch.compile(GATED, backend="aot_eager", fullgraph=True),
        pickle.loads(pickle.dumps(copy.copy(GATED))),
    ):
        assert_close_with_gradients(function(a, b), gated_torch(a, b), [a, b])


def define(function, shapes="[n] -> [n]"):
    return lib.formula(shapes, name=function.__name__.strip("<>") + "_op")(function)


def scanning(step, init=0.0, **options):
    return lambda: define(_named(lambda x: to.scan(x.shape[0], step(x), init, **options)[1]))


def recurring(element, **options):
    return lambda: define(_named(lambda x: to.recurrence(x.shape, element(x), **options)))


def _named(function):
    function.__name__ = "refused"
    return function


@pytest.mark.parametrize(
    ("definition", "error", "message"),
    [
        (recurring(lambda x: lambda y, t: y[t + 1], boundary=0), ValueError, "only its earlier"),
        (recurring(lambda x: lambda y, t: y[t], boundary=0), ValueError, "depend on itself"),
        (recurring(lambda x: lambda y, t: y[t - 1], reverse=True), ValueError, "only its later"),
        (recurring(lambda x: lambda y, t: y[x[t].long()]), ValueError, "with to.minimum"),
        (
            recurring(lambda x: lambda y, t: y[t - 1], boundary="circular"),
            ValueError,
            "decides the order",
        ),
        (recurring(lambda x: lambda t: x[t]), TypeError, "the stage and 1 index"),
        (
            recurring(lambda x: lambda y, t: to.scatter_add(y, 1, lambda k: (k, 1))[0]),
            ValueError,
            "not all of itself",
        ),
        (
            recurring(lambda x: lambda y, t: to.scan(2, lambda s, h: (h, None), 0)[0]),
            TypeError,
            "top of a formula",
        ),
        (scanning(lambda x: lambda t, h: (x, h)), ValueError, "has 0 named axes, got x with 1"),
        (scanning(lambda x: lambda t, h: ((h, h), h)), ValueError, r"returns \(part, part\)"),
        (scanning(lambda x: lambda t, h: h + x[t]), TypeError, r"returns \(state, record\)"),
        (scanning(lambda x: lambda t, h: (h, lambda i: h)), TypeError, "with to.stage"),
        (scanning(lambda x: lambda t, h: (h, h), checkpoint=0), ValueError, "at least 1"),
        (scanning(lambda x: lambda t, h: (h, h), checkpoint=True), TypeError, "number of steps"),
        (scanning(lambda x: lambda t, h: (h, {"h": h})), TypeError, "cannot be a dict"),
        (
            lambda: define(lambda x: to.scan(x.shape, lambda t, h: (h, h), 0)),
            TypeError,
            "not a shape",
        ),
        (
            lambda: define(lambda x: to.recurrence(x.shape, lambda y, t: y[t - 1], x[0])),
            TypeError,
            "give a function",
        ),
        (
            lambda: define(lambda x: to.scatter_add(lambda i: x[i], 1, lambda k: (k, 1))),
            TypeError,
            "cannot add to a function",
        ),
    ],
)
def test_what_cannot_be_a_loop_is_refused(definition, error, message):
    with pytest.raises(error, match=message):
        definition()


def test_a_read_of_a_later_element_is_reported_at_its_line():
    with pytest.raises(ValueError) as raised:

        @lib.formula("[n] -> [n]")
        def too_early(x):
            return to.recurrence(x.shape, lambda y, t: y[t + 1], boundary=0)

    assert any("y[t + 1]" in str(entry.statement) for entry in raised.traceback)


def test_a_state_keeps_its_shape_and_kind():
    def growing(x):
        return to.scan(2, lambda t, h: (to.stage(x.shape[0] + 1, lambda i: 0.0), None), x)[0]

    def widening(x):
        return to.scan(2, lambda t, k: (k + x[0], None), x[0].long())[0]

    def swapping(x, y, steps: int):
        return to.scan(steps, lambda t, h: (y, None), x)[0]

    with pytest.raises(ValueError, match="has size n on axis 0, got stage with n . 1"):
        define(growing)
    with pytest.raises(TypeError, match="starts as an integer, but the step returns a float"):
        define(widening, "[n] -> []")
    op = define(swapping, "[n], [m] -> [n]")
    assert op(torch.zeros(2), torch.ones(2), 0).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="has size 2 on axis 0, got y with 3"):
        op(torch.zeros(2), torch.ones(3), 1)
    with pytest.raises(RuntimeError, match="cannot take -1 steps"):
        op(torch.zeros(2), torch.ones(2), -1)


def test_a_bad_index_in_step_500():
    @lib.formula("[n] -> []")
    def walking(x, steps: int):
        step = lambda t, state: ((state[0] + 1, state[1] + x[state[0]]), None)
        return to.scan(steps, step, (0, 0))[0][1]

    assert walking(torch.ones(500), 500) == 500
    with pytest.raises(IndexError, match="index 500 is out of range for axis 0 of x"):
        walking(torch.ones(500), 1000)


@pytest.mark.parametrize("name", ["channels", "field"])
def test_an_interrupt_stops_a_long_loop(name):
    def endless(u, steps: int):
        shift = int(name == "field")
        return to.scan(steps, lambda t, u: (lambda i, j: to.cos(u[i + shift, j]), None), u)[0]

    op = lib.formula("[h, w] -> [h, w]", boundary="zeros", name=name)(endless)
    u = torch.zeros(128, 128)
    expected = op(u, 1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            op(u, 10**9)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - start < 60  # the loop would take hours
    assert torch.equal(op(u, 1), expected)


def test_forward_mode_of_a_short_scan_inside_a_scan():
    """The inner loop is shorter than its ring of states, so a slot's number is a plain sum."""

    @lib.formula("[d] -> [2, d]")
    def powers(w):
        def step(t, state):
            y = to.scan(3, lambda _, y: (y * w, None), state)[0]
            return y, y

        return to.scan(2, step, w)[1]

    w, tangent = doubles(5), doubles(5)
    plain = lambda w: torch.stack([w**4, w**7])
    assert_close(*(torch.func.jvp(f, (w,), (tangent,)) for f in (powers, plain)))


OTHER_CHANNELS = {
    "one": lambda t, c, n: n - 1 - t,
    "mirrored": lambda t, c, n: n - 1 - c,
    "neighbour": lambda t, c, n: (c + 1) % n,
}


@pytest.mark.parametrize("name", OTHER_CHANNELS)
def test_independent_channels_that_read_or_record_into_others(name, device):
    """Each task runs all the steps of its channels, so a later one must not undo an earlier one."""
    other = OTHER_CHANNELS[name]

    @lib.formula("[m, n] -> [m, n], [m, n]", name=f"reaches_{name}")
    def op(x):
        m, n = x.shape

        def step(t, h):
            new = to.stage(n, lambda c: to.tanh(h[c] * x[t, c] * to.sin(x[t, other(t, c, n)]) + 1))
            return new, (new, to.scatter_add(new, n, lambda c: (other(t, c, n), h[c] / n)))

        return to.scan(m, step, to.stage(n, lambda c: 0.75))[1]

    def plain(x):
        n = x.shape[1]
        h, records, c = torch.full_like(x[0], 0.75), [], torch.arange(n)
        for t, row in enumerate(x):
            at = other(t, c, n) + 0 * c
            h, before = torch.tanh(h * row * row[at].sin() + 1), h
            records.append((h, h.index_add(0, at, before / n)))
        return tuple(map(torch.stack, zip(*records)))

    x, seeds = doubles(40, 1100), (doubles(40, 1100), doubles(40, 1100))
    results, expected = op(x), plain(x)
    assert_close(results, expected)
    for used in (1, 2):
        pull_back = lambda y, k=used: torch.autograd.grad(y[:k], x, seeds[:k], retain_graph=True)
        assert_close(pull_back(results), pull_back(expected))


def test_an_exported_program_and_numpy():
    class Model(torch.nn.Module):
        def forward(self, a, b):
            return GATED(a, b)

    a, b = doubles(3, 9, 5), doubles(9, 5)
    steps = torch.export.Dim("steps")
    program = torch.export.export(Model(), (a, b), dynamic_shapes=({1: steps}, {0: steps}))
    assert_close(program.module()(a[:, :4], b[:4]), gated_torch(a[:, :4], b[:4]))

    expected = gated_torch(a, b)
    got, pull_back = as_numpy(GATED).vjp(a.detach().numpy(), b.detach().numpy())
    gradients = torch.autograd.grad(expected, [a, b], expected)
    assert_close([*map(torch.from_numpy, (got, *pull_back(got)))], [expected, *gradients])
