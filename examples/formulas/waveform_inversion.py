"""Recovers the speed of sound under the ground from the echoes of a few shots.

    python examples/formulas/waveform_inversion.py [inversion.png]

One operator runs all the steps of the wave equation, and its gradient keeps only checkpoints. The
units are cells and steps.
"""

import math
import sys

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_ops as to

lib = to.Library("waveform_inversion")


@lib.formula("[h, w], [h, w], [t], int64[..., 2], int64[r, 2] -> [..., t, r]")
def shoot(speed, damping, pulse, source, receivers):
    def field(cell):
        return to.stage(speed.shape, cell, boundary="zeros")

    def step(t, state):
        u, before = state

        def cell(i, j):
            laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
            momentum = (1 - damping[i, j]) * (u[i, j] - before[i, j])
            return u[i, j] + momentum + speed[i, j] ** 2 * laplacian

        new = to.scatter_add(field(cell), 1, lambda _: ((source[0], source[1]), pulse[t]))
        heard = to.stage(receivers.shape[0], lambda r: new[receivers[r, 0], receivers[r, 1]])
        return (new, u), heard

    still = field(lambda i, j: 0.0)
    return to.scan(pulse.shape[0], step, (still, still))[1]


def shoot_torch(
    speed: Tensor, damping: Tensor, pulse: Tensor, source: Tensor, receivers: Tensor
) -> Tensor:
    u = before = speed.new_zeros(len(source), *speed.shape)
    shots, traces = torch.arange(len(source)), []
    for kick in pulse:
        p = F.pad(u, (1, 1, 1, 1))
        laplacian = p[:, :-2, 1:-1] + p[:, 2:, 1:-1] + p[:, 1:-1, :-2] + p[:, 1:-1, 2:] - 4 * u
        new = u + (1 - damping) * (u - before) + speed**2 * laplacian
        u, before = new.index_put((shots, *source.T), kick, accumulate=True), u
        traces.append(u[:, receivers[:, 0], receivers[:, 1]])
    return torch.stack(traces, 1)


SIZE, SPONGE, STEPS, PERIOD = 96, 14, 320, 30


def ring(count: int, turn: float) -> Tensor:
    angles = 2 * math.pi * (torch.arange(count) + turn) / count
    radius = SIZE / 2 - SPONGE - 2
    return (SIZE / 2 + radius * torch.stack([angles.sin(), angles.cos()], 1)).long()


def main(picture: str = "inversion.png", iterations: int = 40) -> tuple[float, float]:
    from matplotlib.figure import Figure
    from tqdm import trange

    y, x = torch.meshgrid(*[torch.arange(SIZE)] * 2, indexing="ij")
    start = 0.4 + 0.04 * y / SIZE
    fast, slow = (y - 40) ** 2 + (x - 38) ** 2 < 81, ((y - 59).abs() < 5) & ((x - 54).abs() < 11)
    truth = start + 0.04 * fast - 0.04 * slow

    to_edge = torch.minimum(torch.minimum(x, y), SIZE - 1 - torch.maximum(x, y))
    damping = 0.25 * (1 - to_edge / SPONGE).clamp(min=0) ** 2
    phase = (math.pi * (torch.arange(STEPS) / PERIOD - 1.2)) ** 2
    survey = damping, (1 - 2 * phase) * torch.exp(-phase), ring(8, 0.2), ring(64, 0.5)
    recorded = shoot(truth, *survey)

    # Only the ground well inside the ring may change.
    is_free = (y - SIZE / 2) ** 2 + (x - SIZE / 2) ** 2 < (SIZE / 2 - SPONGE - 6) ** 2
    change = torch.zeros(SIZE, SIZE, requires_grad=True)
    optimizer = torch.optim.Adam([change], lr=3e-3)
    progress = trange(iterations, desc="Inverting")
    for _ in progress:
        optimizer.zero_grad()
        misfit = (shoot(start + is_free * change, *survey) - recorded).square().sum()
        misfit.backward()
        optimizer.step()
        progress.set_postfix(misfit=f"{misfit.item():.3g}")

    recovered = start + is_free * change.detach()
    before, after = ((model - truth).norm().item() for model in (start, recovered))
    print(f"The model's error fell from {before:.3f} to {after:.3f}")

    figure = Figure(figsize=(12, 4), layout="constrained")
    frames = figure.subplots(1, 3)
    for frame, title, model in zip(
        frames, ("True", "Starting", "Recovered"), (truth, start, recovered)
    ):
        image = frame.imshow(model, vmin=0.37, vmax=0.47)
        frame.plot(*survey[3].T.flip(0), "w.", *survey[2].T.flip(0), "r*", markersize=4)
        frame.set_title(f"{title} model")
        frame.set_axis_off()
    figure.colorbar(image, ax=frames, label="Speed, cells per step")
    figure.savefig(picture)
    print(f"Saved {picture}")
    return before, after


if __name__ == "__main__":
    main(*sys.argv[1:])
