"""Eight workloads that carry state: each as a formula, and as good plain PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import torch_ops as to


def uniform(low, high, *shape):
    return low + (high - low) * torch.rand(shape)


def learned(*tensors):
    return [x.requires_grad_() for x in tensors]


# A gated linear recurrence.
def linear(a, b):
    return to.recurrence(a.shape, lambda h, t, c: a[t, c] * h[t - 1, c] + b[t, c], boundary=0)


def linear_torch(a, b):
    h, states = torch.zeros_like(b[..., 0, :]), []
    for a_t, b_t in zip(a.unbind(-2), b.unbind(-2)):
        h = torch.addcmul(b_t, a_t, h)
        states.append(h)
    return torch.stack(states, -2)


def linear_inputs(*shape):
    return learned(uniform(0.5, 0.99, *shape), torch.randn(shape))


# Mamba's selective scan. The state is no output, so it must never be stored for all steps.
def selective_scan(u, delta, A, B, C, D):
    def state(h, t, d, k):
        return to.exp(delta[t, d] * A[d, k]) * h[t - 1, d, k] + delta[t, d] * u[t, d] * B[t, k]

    h = to.recurrence((*u.shape, 16), state, boundary=0)
    return lambda t, d: to.sum(16, lambda k: C[t, k] * h[t, d, k]) + D[d] * u[t, d]


def selective_scan_torch(u, delta, A, B, C, D):
    A = A.T.contiguous()  # Faster with the channels innermost.
    h, readouts = u.new_zeros(len(u), *A.shape), []
    series = delta[:, :, None], (delta * u)[:, :, None], B[..., None], C[:, :, None]
    for delta_t, drive_t, B_t, C_t in zip(*(x.unbind(1) for x in series)):
        h = torch.addcmul(torch.exp(delta_t * A) * h, drive_t, B_t)
        readouts.append(torch.bmm(C_t, h))
    return torch.cat(readouts, 1) + D * u


def selective_scan_inputs(batch, length, channels):
    u, delta = torch.randn(batch, length, channels), uniform(0.001, 0.1, batch, length, channels)
    A = -torch.arange(1, 17) * uniform(0.5, 1.5, channels, 16)
    B, C = torch.randn(batch, length, 16), torch.randn(batch, length, 16)
    return learned(u, delta, A, B, C, torch.randn(channels))


# An all-pole filter for each signal, with time as the last axis.
def all_pole(x, a):
    def sample(y, t):
        return x[t] - to.sum(a.shape[0], lambda k: a[k] * y[t - 1 - k])

    return to.recurrence(x.shape[0], sample, boundary=0)


def all_pole_torch(x, a):
    taps = -a.T.contiguous()
    delayed, samples = torch.zeros_like(taps), []
    for x_t in x.T.contiguous().unbind():
        samples.append(x_t + delayed[0])
        delayed = torch.addcmul(F.pad(delayed, (0, 0, -1, 1)), taps, samples[-1])
    return torch.stack(samples, -1)


def all_pole_inputs(signals, length, order):
    # Taps whose magnitudes sum to less than 1 keep every pole inside the unit circle.
    a = 0.95 * F.normalize(torch.randn(signals, order), p=1, dim=-1)
    return learned(torch.randn(signals, length), a)


# Leaky integrate-and-fire neurons. A spike is a step, whose slope is taken from a sigmoid.
def spiking(current, leak):
    length, neurons = current.shape

    def fire(v):
        soft = to.sigmoid(4 * (v - 1))
        return to.where(v > 1, 1.0, 0.0) + (soft - to.detach(soft))

    def step(t, v):
        charged = to.stage(neurons, lambda i: leak[i] * v[i] + current[t, i])
        spikes = to.stage(neurons, lambda i: fire(charged[i]))
        return (lambda i: charged[i] * (1 - spikes[i])), spikes

    return to.scan(length, step, to.stage(neurons, lambda i: 0.0))[1]


class Fire(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return (v > 1).to(v.dtype)

    @staticmethod
    def backward(ctx, grad):
        soft = torch.sigmoid(4 * (ctx.saved_tensors[0] - 1))
        return 4 * grad * soft * (1 - soft)


def spiking_torch(current, leak):
    v, spikes = torch.zeros_like(current[..., 0, :]), []
    for current_t in current.unbind(-2):
        v = torch.addcmul(current_t, leak, v)
        spikes.append(Fire.apply(v))
        v = v * (1 - spikes[-1])
    return torch.stack(spikes, -2)


def spiking_inputs(batch, length, neurons):
    return learned(0.2 + 0.4 * torch.randn(batch, length, neurons), uniform(0.7, 0.95, neurons))


# Soft dynamic time warping. Its gradient is the expected alignment.
def soft_dtw(cost, gamma: float = 0.5):
    m, n = cost.shape

    def softmin(a, b, c):
        low = to.detach(to.minimum(to.minimum(a, b), c))
        return low - gamma * to.log(sum(to.exp((low - v) / gamma) for v in (a, b, c)))

    def warped(r, i, j):
        return cost[i, j] + softmin(r[i - 1, j], r[i, j - 1], r[i - 1, j - 1])

    r = to.recurrence((m, n), warped, boundary=lambda i, j: to.where(i == j, 0, math.inf))
    return r[m - 1, n - 1]


def soft_dtw_torch(cost, gamma=0.5):
    """One antidiagonal at a time, on scores of -cost / gamma."""
    batch, m, n = cost.shape
    never = -1e30  # logaddexp has no gradient where both sides are -inf.
    # Rows that are read one short start one place later each, so antidiagonals become columns.
    skewed = F.pad(cost / -gamma, (0, m), value=never).flatten(1)[:, :-m].unflatten(1, (m, -1))
    last = cost.new_full((batch, m), never)
    corner = F.pad(last[:, 1:], (1, 0))
    for scores in skewed.permute(2, 0, 1).contiguous().unbind():
        above = F.pad(last, (1, -1), value=never)
        last, corner = scores + torch.logaddexp(torch.logaddexp(above, last), corner), above
    return -gamma * last[:, -1]


def soft_dtw_inputs(*shape):
    return learned(uniform(0, 2, *shape))


# Heat on a torus, for many steps.
def heat(start, kappa, steps: int, dt: float = 0.1):
    def step(t, u):
        def cell(i, j):
            laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
            return u[i, j] + dt * kappa[i, j] * laplacian

        return cell, None

    return to.scan(steps, step, start)[0]


def heat_torch(u, kappa, steps, dt=0.1):
    rate = dt * kappa
    for _ in range(steps):
        around = u.roll(1, -2) + u.roll(-1, -2) + u.roll(1, -1) + u.roll(-1, -1)
        u = torch.addcmul(u, rate, torch.add(around, u, alpha=-4))
    return u


def heat_inputs(height, width, steps):
    # Stable while dt * kappa is at most 1/4.
    return [*learned(torch.randn(height, width), uniform(0.5, 2, height, width)), steps]


# An acoustic survey: fourth order in space, second in time, and shots as the batch. The absorbing
# layers are perfectly matched (Grote and Sim, 2010), which takes one more field for each axis.
# The units are cells and steps, so `speed` is the Courant number.
def slope(f):
    return (2 / 3) * (f(1) - f(-1)) - (1 / 12) * (f(2) - f(-2))


def curvature(f):
    return (4 / 3) * (f(1) + f(-1)) - (1 / 12) * (f(2) + f(-2)) - 2.5 * f(0)


def survey(speed, damp_y, damp_x, wavelet, sources, receivers):
    def field(cell):
        return to.stage(speed.shape, cell, boundary="zeros")

    def relaxed(memory, along, across, gradient):
        return ((1 - along / 2) * memory + (across - along) * gradient) / (1 + along / 2)

    def step(t, state):
        u, before, old_y, old_x = state
        u_y = lambda i, j: slope(lambda k: u[i + k, j])
        u_x = lambda i, j: slope(lambda k: u[i, j + k])
        memory_y = field(lambda i, j: relaxed(old_y[i, j], damp_y[i], damp_x[j], u_y(i, j)))
        memory_x = field(lambda i, j: relaxed(old_x[i, j], damp_x[j], damp_y[i], u_x(i, j)))

        def cell(i, j):
            force = curvature(lambda k: u[i + k, j]) + slope(lambda k: memory_y[i + k, j])
            force = force + curvature(lambda k: u[i, j + k]) + slope(lambda k: memory_x[i, j + k])
            loss = (damp_y[i] + damp_x[j]) / 2
            coasting = (2 - damp_y[i] * damp_x[j]) * u[i, j] - (1 - loss) * before[i, j]
            return (coasting + speed[i, j] ** 2 * force) / (1 + loss)

        kick = lambda s: ((sources[s, 0], sources[s, 1]), wavelet[t, s])
        new = to.scatter_add(field(cell), sources.shape[0], kick)
        heard = to.stage(receivers.shape[0], lambda r: new[receivers[r, 0], receivers[r, 1]])
        return (new, u, memory_y, memory_x), heard

    still = field(lambda i, j: 0.0)
    return to.scan(wavelet.shape[0], step, (still,) * 4)[1]


def survey_torch(speed, damp_y, damp_x, wavelet, sources, receivers):
    h, w = speed.shape

    def neighbours(x, axis):
        padded = F.pad(x, (2, 2) if axis == -1 else (0, 0, 2, 2))
        return [padded.narrow(axis, k, x.shape[axis]) for k in (0, 1, 3, 4)]

    def slope(far_low, low, high, far_high):  # Without its factor of 2/3.
        return torch.sub(high - low, far_high - far_low, alpha=1 / 8)

    y, x = damp_y[:, None], damp_x
    loss = (y + x) / 2
    keep_y, feed_y = (1 - y / 2) / (1 + y / 2), (4 / 9) * (x - y) / (1 + y / 2)
    keep_x, feed_x = (1 - x / 2) / (1 + x / 2), (4 / 9) * (y - x) / (1 + x / 2)
    now, then, push = (2 - y * x) / (1 + loss), (loss - 1) / (1 + loss), speed**2 / (1 + loss)
    at_sources, at_receivers = (p[..., 0] * w + p[..., 1] for p in (sources, receivers))

    def run(kicks, push, u, before, memory_y, memory_x):
        traces = []
        for kick in kicks.unbind(1):
            rows, columns = neighbours(u, -2), neighbours(u, -1)
            memory_y = torch.addcmul(keep_y * memory_y, feed_y, slope(*rows))
            memory_x = torch.addcmul(keep_x * memory_x, feed_x, slope(*columns))
            near = rows[1] + rows[2] + columns[1] + columns[2]
            far = rows[0] + rows[3] + columns[0] + columns[3]
            force = slope(*neighbours(memory_y, -2)) + slope(*neighbours(memory_x, -1))
            force = force.add_(near, alpha=4 / 3).add_(far, alpha=-1 / 12).add_(u, alpha=-5)
            new = (now * u).addcmul_(then, before).addcmul_(push, force)
            new = new.flatten(1).scatter_add(1, at_sources, kick)
            traces.append(new.index_select(1, at_receivers))
            u, before = new.view_as(u), u
        return torch.stack(traces, 1), u, before, memory_y, memory_x

    state, parts = [speed.new_zeros(len(wavelet), h, w)] * 4, []
    if wavelet.shape[1] <= 100:
        return run(wavelet, push, *state)[0]
    # The timed size takes over 7 GiB with no checkpoints, and 6 with those that are not reentrant.
    for kicks in wavelet.split(32, 1):
        part, *state = checkpoint(run, kicks, push, *state, use_reentrant=True)
        parts.append(part)
    return torch.cat(parts, 1)


def survey_inputs(height, width, shots, steps):
    layer = min(height, width) // 8 + 1

    def damping(n):
        to_edge = torch.minimum(torch.arange(n), torch.arange(n).flip(0))
        return 0.2 * (1 - to_edge / layer).clamp(min=0) ** 2

    # Stable while the speed is under 0.61.
    speed = torch.linspace(0.2, 0.33, height)[:, None] + uniform(0, 0.02, height, width)
    # Two Ricker pulses of opposite sign for each shot, a row apart.
    period = min(80, steps / 2)
    phase = (math.pi * (torch.arange(steps) / period - 1.2)) ** 2
    pulse = (1 - 2 * phase) * torch.exp(-phase)
    wavelet = pulse[:, None] * torch.tensor([1, -1]) * uniform(0.5, 1.5, shots, 1, 2)
    places = [(k + 1) * width // (shots + 1) for k in range(shots)]
    sources = torch.tensor([[[layer + 1, j], [layer + 2, j]] for j in places])
    receivers = torch.tensor([[layer + 3, j] for j in range(layer, width - layer, 2)])
    speed, wavelet = learned(speed, wavelet)
    return [speed, damping(height), damping(width), wavelet, sources, receivers]


@dataclass(frozen=True)
class Recurrent:
    formula: Callable
    plain: Callable
    make: Callable  # sizes to arguments, in float32
    shapes: str
    timed: tuple[int, ...]
    small: tuple[int, ...]
    boundary: str | dict | None = None
    # How far two float32 results may differ at the timed size, as a share of their norm.
    tolerance: float = 1e-3

    def define(self, lib: to.Library) -> to.Op:
        return lib.formula(self.shapes, boundary=self.boundary)(self.formula)


HEAT = heat, heat_torch, heat_inputs, "[..., h, w], [..., h, w] -> [..., h, w]"

RECURRENT = {
    "linear": Recurrent(
        linear, linear_torch, linear_inputs, "[..., t, c], [..., t, c] -> [..., t, c]",
        timed=(8, 1024, 512), small=(2, 23, 37),
    ),
    "selective_scan": Recurrent(
        selective_scan, selective_scan_torch, selective_scan_inputs,
        "[..., t, d], [..., t, d], [d, 16], [..., t, 16], [..., t, 16], [d] -> [..., t, d]",
        timed=(2, 1024, 512), small=(2, 23, 19),
    ),
    "all_pole": Recurrent(
        all_pole, all_pole_torch, all_pole_inputs, "[..., t], [..., m] -> [..., t]",
        timed=(256, 4096, 8), small=(19, 37, 3),
    ),
    # A rounding can move a spike, and with it the next few.
    "spiking": Recurrent(
        spiking, spiking_torch, spiking_inputs, "[..., t, n], [n] -> [..., t, n]",
        timed=(32, 256, 512), small=(2, 23, 37), tolerance=2e-2,
    ),
    "soft_dtw": Recurrent(
        soft_dtw, soft_dtw_torch, soft_dtw_inputs, "[..., m, n] -> [...]",
        timed=(32, 256, 256), small=(3, 11, 19),
    ),
    "heat_small": Recurrent(*HEAT, timed=(128, 128, 200), small=(7, 37, 23), boundary="circular"),
    "heat_large": Recurrent(*HEAT, timed=(2048, 2048, 40), small=(37, 19, 10), boundary="circular"),
    "survey": Recurrent(
        survey, survey_torch, survey_inputs,
        "[h, w], [h], [w], [..., t, s], int64[..., s, 2], int64[r, 2] -> [..., t, r]",
        timed=(160, 400, 4, 1000), small=(11, 19, 2, 30),
    ),
}  # fmt: skip
