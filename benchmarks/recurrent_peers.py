"""The workloads that carry state in torch.compile, JAX, Deepwave and torchaudio."""

import functools
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from measure import Call, forward, training
from recurrent import Fire
from report import compiled

Calls = tuple[Call, Call]  # the forward, and the forward with its backward


def _jax_functions() -> dict[str, Callable]:
    import jax
    import jax.numpy as jnp
    from jax import lax

    def over(axis, step, start, *series):
        _, records = lax.scan(step, start, [jnp.moveaxis(x, axis, 0) for x in series])
        return jnp.moveaxis(records, 0, axis)

    def linear(a, b):
        return over(1, lambda h, x: (x[0] * h + x[1],) * 2, jnp.zeros_like(b[:, 0]), a, b)

    def selective_scan(u, delta, A, B, C, D):
        def step(h, x):
            u_t, delta_t, B_t, C_t = x
            h = jnp.exp(delta_t[:, None] * A.T) * h + (delta_t * u_t)[:, None] * B_t[..., None]
            return h, (C_t[..., None] * h).sum(1)

        return over(1, step, jnp.zeros((len(u), *A.T.shape)), u, delta, B, C) + D * u

    def all_pole(x, a):
        def step(delayed, x_t):
            y = x_t[0] - (a.T * delayed).sum(0)
            return jnp.concatenate([y[None], delayed[:-1]]), y

        return over(1, step, jnp.zeros_like(a.T), x)

    def spiking(current, leak):
        def step(v, x):
            v = leak * v + x[0]
            soft = jax.nn.sigmoid(4 * (v - 1))
            spikes = (v > 1) + (soft - lax.stop_gradient(soft))
            return v * (1 - spikes), spikes

        return over(1, step, jnp.zeros_like(current[:, 0]), current)

    def soft_dtw(cost, gamma=0.5):
        batch, m, n = cost.shape
        pad = functools.partial(jnp.pad, constant_values=-1e30)
        rows = pad(cost / -gamma, ((0, 0), (0, 0), (0, m))).reshape(batch, -1)
        diagonals = rows[:, :-m].reshape(batch, m, -1).transpose(2, 0, 1)

        def step(state, scores):
            last, corner = state
            above = pad(last[:, :-1], ((0, 0), (1, 0)))
            return (scores + jnp.logaddexp(jnp.logaddexp(above, last), corner), above), None

        never = jnp.full((batch, m), -1e30)
        return -gamma * lax.scan(step, (never, never.at[:, 0].set(0)), diagonals)[0][0][:, -1]

    def heat(start, kappa, steps, dt=0.1):
        def step(u, _):
            around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
            return u + dt * kappa * (around - 4 * u), None

        return lax.scan(step, start, length=steps)[0]

    functions = {f.__name__: f for f in (linear, selective_scan, all_pole, spiking, soft_dtw)}
    return functions | {"heat_small": heat, "heat_large": heat}


def _in_jax(function: Callable, arguments: Sequence[Any], expected: torch.Tensor) -> Calls:
    import jax

    arrays = [jax.numpy.asarray(x.detach().numpy()) for x in arguments if torch.is_tensor(x)]
    numbers = [x for x in arguments if not torch.is_tensor(x)]
    run = jax.jit(lambda *tensors: function(*tensors, *numbers))
    seed = run(*arrays)
    difference = torch.from_dlpack(seed) - expected
    assert difference.norm() <= 0.02 * expected.norm(), "JAX computes something else"

    @jax.jit
    def both(seed, *tensors):
        result, pull_back = jax.vjp(run, *tensors)
        return result, pull_back(seed)

    return (
        lambda: jax.block_until_ready(run(*arrays)),
        lambda: jax.block_until_ready(both(seed, *arrays)),
    )


def _compiled_steps() -> dict[str, Callable]:
    """Python loops of one compiled step. A whole loop is unrolled, and takes minutes to compile."""

    def over(step, state, *series, fixed=()):
        step, records = compiled(step), []
        for items in zip(*(x.transpose(0, 1).contiguous().unbind() for x in series)):
            state, record = step(state, *items, *fixed)
            records.append(record)
        return torch.stack(records, 1)

    def start(like, *shape):  # like every later state, or the step would be compiled twice
        return like.new_zeros(shape).requires_grad_(like.requires_grad)

    def linear_step(h, a, b):
        return (a * h + b,) * 2

    def selective_step(h, u, delta, B, C, A):
        h = torch.exp(delta[:, None] * A) * h + (delta * u)[:, None] * B[..., None]
        return h, (C[..., None] * h).sum(1)

    def filter_step(delayed, x, taps):
        y = x + delayed[0]
        return F.pad(delayed, (0, 0, -1, 1)) + taps * y, y

    def spiking_step(v, current, leak):
        v = leak * v + current
        spikes = Fire.apply(v)
        return v * (1 - spikes), spikes

    def heat_step(u, kappa):
        around = u.roll(1, -2) + u.roll(-1, -2) + u.roll(1, -1) + u.roll(-1, -1)
        return u + 0.1 * kappa * (around - 4 * u)

    def selective_scan(u, delta, A, B, C, D):
        h = start(u, len(u), *A.T.shape)
        return over(selective_step, h, u, delta, B, C, fixed=[A.T.contiguous()]) + D * u

    def heat(u, kappa, steps):
        for _ in range(steps):
            u = compiled(heat_step)(u, kappa)
        return u

    return {
        "linear": lambda a, b: over(linear_step, start(a, *a[:, 0].shape), a, b),
        "selective_scan": selective_scan,
        "all_pole": lambda x, a: over(
            filter_step, start(x, *a.T.shape), x, fixed=[-a.T.contiguous()]
        ),
        "spiking": lambda x, leak: over(spiking_step, start(x, *x[:, 0].shape), x, fixed=[leak]),
        "heat_small": heat,
        "heat_large": heat,
    }


def _has_torchaudio() -> bool:
    try:
        import torchaudio  # noqa: F401
    except (ImportError, OSError):  # its library may be built for another PyTorch
        return False
    return True


def calls_of(function: Callable, arguments: Sequence[Any]) -> Calls:
    tensors = [x for x in arguments if torch.is_tensor(x)]
    numbers = [x for x in arguments if not torch.is_tensor(x)]
    run = lambda *own: function(*own, *numbers)
    with torch.no_grad():
        seed = torch.randn_like(run(*tensors))
    return forward(run, tensors), training(run, tensors, seed)


def _lfilter(x: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    from torchaudio.functional import lfilter

    poles = torch.cat([torch.ones_like(a[:, :1]), a], 1)
    return lfilter(x, poles, torch.eye(1, poles.shape[1]).expand_as(poles), clamp=False)


def _in_deepwave(arguments: Sequence[torch.Tensor]) -> Calls:
    """The same cells, steps and orders. Its absorbing layers are its own, and lie outside."""
    import deepwave

    speed, damp_y, _, wavelet, sources, receivers = arguments
    layer = int((damp_y > 0).sum()) // 2

    def survey(inside: torch.Tensor, amplitudes: torch.Tensor) -> torch.Tensor:
        return deepwave.scalar(
            inside,
            grid_spacing=1.0,
            dt=1.0,
            source_amplitudes=amplitudes,
            source_locations=sources - layer,
            receiver_locations=(receivers - layer).expand(len(sources), -1, -1),
            accuracy=4,
            pml_width=layer,
            pml_freq=1 / 80,
        )[-1]

    tensors = speed[layer:-layer, layer:-layer], wavelet.mT
    return calls_of(survey, [x.detach().contiguous().requires_grad_() for x in tensors])


def peers_of(
    name: str, arguments: Sequence[Any], expected: torch.Tensor
) -> Iterator[tuple[str, Calls]]:
    """Those that are installed."""
    if name in (loops := _compiled_steps()):
        yield "compiled steps", calls_of(loops[name], arguments)
    if find_spec("jax") and name in (functions := _jax_functions()):
        yield "JAX", _in_jax(functions[name], arguments, expected)
    if name == "all_pole" and _has_torchaudio():
        yield "lfilter", calls_of(_lfilter, arguments)
    if find_spec("deepwave") and name == "survey":
        yield "Deepwave", _in_deepwave(arguments)
