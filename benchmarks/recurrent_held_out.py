"""Eight more loops that carry state, from other families. None was used in tuning."""

import math

import torch
import torch.nn.functional as F
from recurrent import Recurrent, learned, uniform

import torch_ops as to


def logsumexp(n, term):
    top = to.detach(to.amax(n, term))
    return top + to.log(to.sum(n, lambda k: to.exp(term(k) - top)))


# The log-likelihood of a hidden Markov model.
def markov(emission, transition):
    length, n = emission.shape

    def step(t, before):
        return lambda j: emission[t, j] + logsumexp(n, lambda i: before[i] + transition[i, j]), None

    last, _ = to.scan(length, step, to.stage(n, lambda i: 0.0))
    return logsumexp(n, lambda i: last[i])


def markov_torch(emission, transition):
    scores = torch.zeros_like(emission[:, 0])
    for emission_t in emission.unbind(1):
        scores = emission_t + (scores[:, :, None] + transition).logsumexp(1)
    return scores.logsumexp(1)


def markov_inputs(batch, length, states):
    return learned(torch.randn(batch, length, states), torch.randn(states, states).log_softmax(1))


# Generalised advantage estimation, which runs backwards in time.
def advantages(reward, value, alive, gamma: float = 0.99, decay: float = 0.95):
    def advantage(later, t, e):
        surprise = reward[t, e] + gamma * alive[t, e] * value[t + 1, e] - value[t, e]
        return surprise + gamma * decay * alive[t, e] * later[t + 1, e]

    return to.recurrence(reward.shape, advantage, boundary=0, reverse=True)


def advantages_torch(reward, value, alive, gamma=0.99, decay=0.95):
    surprises = reward + gamma * alive * value[1:] - value[:-1]
    running, rows = torch.zeros_like(reward[0]), []
    for surprise, kept in zip(surprises.unbind()[::-1], (gamma * decay * alive).unbind()[::-1]):
        running = torch.addcmul(surprise, kept, running)
        rows.append(running)
    return torch.stack(rows[::-1])


def advantages_inputs(length, environments):
    alive = (torch.rand(length, environments) > 0.01).float()
    return [*learned(torch.randn_like(alive), torch.randn(length + 1, environments)), alive]


# Holt's smoothing, with a level and a trend for each series.
def holt(x, alpha, beta):
    def step(t, state):
        level, trend = state
        new = alpha * x[t] + (1 - alpha) * (level + trend)
        return (new, beta * (new - level) + (1 - beta) * trend), level + trend

    return to.scan(x.shape[0], step, (0, 0))[1]


def holt_torch(x, alpha, beta):
    level = trend = torch.zeros_like(alpha)
    forecasts = []
    for x_t in x.T.contiguous().unbind():
        forecasts.append(level + trend)
        new = torch.lerp(forecasts[-1], x_t, alpha)
        level, trend = new, torch.lerp(trend, new - level, beta)
    return torch.stack(forecasts, -1)


def holt_inputs(series, length):
    return learned(torch.randn(series, length), *uniform(0.1, 0.5, 2, series))


# The log-likelihood of a random walk seen through noise, by Kalman's filter.
def kalman(seen, drift, noise):
    length, n = seen.shape

    def step(t, state):
        mean, variance = state
        spread = lambda i: variance[i] + drift[i] + noise[i]
        error = lambda i: seen[t, i] - mean[i]
        gain = lambda i: (variance[i] + drift[i]) / spread(i)
        loss = to.stage(n, lambda i: to.log(spread(i)) + error(i) ** 2 / spread(i))
        return (lambda i: mean[i] + gain(i) * error(i), lambda i: gain(i) * noise[i]), loss

    _, loss = to.scan(length, step, (to.stage(n, lambda i: 0.0), to.stage(n, lambda i: 1.0)))
    return lambda i: -0.5 * to.sum(length, lambda t: loss[t, i])


def kalman_torch(seen, drift, noise):
    mean, variance, loss = torch.zeros_like(drift), torch.ones_like(drift), 0
    for seen_t in seen.unbind():
        prior = variance + drift
        spread, error = prior + noise, seen_t - mean
        gain = prior / spread
        loss = loss + spread.log() + error.square() / spread
        mean, variance = torch.addcmul(mean, gain, error), gain * noise
    return -0.5 * loss


def kalman_inputs(length, series):
    return learned(torch.randn(length, series), *uniform(0.5, 1.5, 2, series))


# Damped pendulums, by the midpoint rule.
def pendulums(angle, damping, steps: int, dt: float = 0.01):
    def step(t, state):
        x, v = state
        half_x, half_v = x + dt / 2 * v, v - dt / 2 * (to.sin(x) + damping * v)
        return (x + dt * half_v, v - dt * (to.sin(half_x) + damping * half_v)), None

    return to.scan(steps, step, (angle, 0))[0][0]


def pendulums_torch(x, damping, steps, dt=0.01):
    v = torch.zeros_like(x)
    for _ in range(steps):
        half_x = torch.add(x, v, alpha=dt / 2)
        half_v = torch.add(v, torch.addcmul(x.sin(), damping, v), alpha=-dt / 2)
        pull = torch.addcmul(half_x.sin(), damping, half_v)
        x, v = torch.add(x, half_v, alpha=dt), torch.add(v, pull, alpha=-dt)
    return x


def pendulums_inputs(count, steps):
    return [*learned(uniform(-2, 2, count), uniform(0, 1, count)), steps]


# Tridiagonal systems with ones beside the diagonal, by elimination and back substitution.
def tridiagonal(diagonal, right):
    shape = right.shape
    pivot = to.recurrence(shape, lambda p, i, s: 1 / (diagonal[i, s] - p[i - 1, s]), boundary=0)
    reduced = to.recurrence(shape, lambda d, i, s: (right[i, s] - d[i - 1, s]) * pivot[i, s], 0)
    solved = lambda x, i, s: reduced[i, s] - pivot[i, s] * x[i + 1, s]
    return to.recurrence(shape, solved, boundary=0, reverse=True)


def tridiagonal_torch(diagonal, right):
    pivot = reduced = x = torch.zeros_like(right[0])
    rows, solution = [], []
    for diagonal_i, right_i in zip(diagonal.unbind(), right.unbind()):
        pivot = (diagonal_i - pivot).reciprocal()
        reduced = (right_i - reduced) * pivot
        rows.append((pivot, reduced))
    for pivot, reduced in reversed(rows):
        x = torch.addcmul(reduced, pivot, x, value=-1)
        solution.append(x)
    return torch.stack(solution[::-1])


def tridiagonal_inputs(size, systems):
    return learned(uniform(2.5, 4, size, systems), torch.randn(size, systems))


# The score of the best global alignment, by Needleman and Wunsch.
def alignment(match, gap: float = 0.5):
    def best(s, i, j):
        skipping = to.maximum(s[i - 1, j], s[i, j - 1]) - gap
        return to.maximum(s[i - 1, j - 1] + match[i, j], skipping)

    m, n = match.shape
    return to.recurrence((m, n), best, boundary=lambda i, j: -gap * (i + j + 2))[m - 1, n - 1]


def alignment_torch(match, gap=0.5):
    """A row at a time: with the gaps taken out, each is a running maximum."""
    row = match.new_zeros(len(match), match.shape[2] + 1)
    for match_i in (match + 2 * gap).unbind(1):
        row = F.pad(torch.maximum(row[:, :-1] + match_i, row[:, 1:]), (1, 0)).cummax(1).values
    return row[:, -1] - gap * sum(match.shape[1:])


def alignment_inputs(*shape):
    return learned(torch.randn(shape))


# Burgers' equation on a ring, with a viscosity for each run.
def burgers(start, viscosity, steps: int, dt: float = 0.1):
    def step(t, u):
        def cell(i):
            advection = u[i] * (u[i + 1] - u[i - 1]) / 2
            return u[i] + dt * (viscosity * (u[i + 1] + u[i - 1] - 2 * u[i]) - advection)

        return cell, None

    return to.scan(steps, step, start)[0]


def burgers_torch(u, viscosity, steps, dt=0.1):
    for _ in range(steps):
        right, left = u.roll(-1, -1), u.roll(1, -1)
        change = viscosity[:, None] * torch.add(right + left, u, alpha=-2)
        u = torch.add(u, torch.addcmul(change, u, right - left, value=-0.5), alpha=dt)
    return u


def burgers_inputs(runs, cells, steps):
    wave = torch.sin(2 * math.pi * torch.arange(cells) / cells)
    return [*learned(wave * uniform(0.5, 1, runs, 1), uniform(1, 2, runs)), steps]


def _workload(formula, shapes, timed, small, **options):
    plain, make = (globals()[f"{formula.__name__}_{part}"] for part in ("torch", "inputs"))
    return formula.__name__, Recurrent(formula, plain, make, shapes, timed, small, **options)


HELD_OUT = dict(
    [
        _workload(markov, "[..., t, n], [n, n] -> [...]", (32, 256, 32), (2, 7, 5)),
        _workload(advantages, "[t, e], [t + 1, e], [t, e] -> [t, e]", (2048, 256), (9, 19)),
        _workload(holt, "[..., t], [...], [...] -> [..., t]", (512, 1024), (19, 11)),
        _workload(kalman, "[t, n], [n], [n] -> [n]", (1000, 1024), (11, 19)),
        _workload(pendulums, "[...], [...] -> [...]", (4096, 500), (19, 11)),
        _workload(tridiagonal, "[n, s], [n, s] -> [n, s]", (512, 512), (9, 19)),
        # A rounding can choose another of two paths that nearly tie.
        _workload(alignment, "[..., m, n] -> [...]", (32, 256, 256), (2, 7, 19), tolerance=0.1),
        _workload(
            burgers,
            "[..., n], [...] -> [..., n]",
            (32, 1024, 400),
            (2, 37, 11),
            boundary="circular",
        ),
    ]
)
