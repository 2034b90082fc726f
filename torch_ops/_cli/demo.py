"""`python -m torch_ops demo`: learns a nonlinear diffusion filter, and restores a photograph."""

import argparse
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_ops as to

STEPS = 20
NOISE = 0.1
CROPS, CROP_SIZE = 4, 96
# Each neighbour's offset, and whether it lies along an axis (0) or a diagonal (1).
NEIGHBOURS = [(p, q, abs(p * q)) for p in (-1, 0, 1) for q in (-1, 0, 1) if p or q]
# From RGB to brightness and two colour differences. It is orthonormal, so noise stays white.
OPPONENT = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))

lib = to.Library("torch_ops_demo")


@lib.formula(
    "[..., 3, h, w], [..., 3, h, w], [2, 3], [3], [3] -> [..., 3, h, w]", boundary="replicate"
)
def diffuse(u: Tensor, noisy: Tensor, rate: Tensor, sensitivity: Tensor, fidelity: Tensor) -> Any:
    """One step: each pixel moves towards its neighbours, except across an edge."""

    def flow(c: Any, i: Any, j: Any, p: int, q: int) -> Any:
        step = lambda k: u[k, i + p, j + q] - u[k, i, j]
        edge = sum(sensitivity[k] * step(k) ** 2 for k in range(3))
        return step(c) / (1 + edge) ** 2

    def pixel(c: Any, i: Any, j: Any) -> Any:
        smoothing = sum(rate[kind, c] * flow(c, i, j, p, q) for p, q, kind in NEIGHBOURS)
        return u[c, i, j] + smoothing + fidelity[c] * (noisy[c, i, j] - u[c, i, j])

    return pixel


def diffuse_torch(
    u: Tensor, noisy: Tensor, rate: Tensor, sensitivity: Tensor, fidelity: Tensor
) -> Tensor:
    h, w = u.shape[-2:]
    padded = F.pad(u, (1, 1, 1, 1), mode="replicate")
    result = u + fidelity[:, None, None] * (noisy - u)
    for p, q, kind in NEIGHBOURS:
        step = padded[..., 1 + p : 1 + p + h, 1 + q : 1 + q + w] - u
        edge = (sensitivity[:, None, None] * step**2).sum(-3, keepdim=True)
        result = result + rate[kind, :, None, None] * step / (1 + edge) ** 2
    return result


class Filter(torch.nn.Module):
    """Some steps of diffusion, each with its own positive coefficients."""

    def __init__(self) -> None:
        super().__init__()
        self.log_rate = torch.nn.Parameter(torch.full((STEPS, 2, 3), -5.0))
        self.log_sensitivity = torch.nn.Parameter(torch.full((STEPS, 3), 3.0))
        self.log_fidelity = torch.nn.Parameter(torch.full((STEPS, 3), -4.0))

    def forward(self, image: Tensor, step: Callable[..., Tensor] = diffuse) -> Tensor:
        u = noisy = torch.einsum("kc,...chw->...khw", OPPONENT, image).contiguous()
        for coefficients in zip(*(parameter.exp() for parameter in self.parameters())):
            u = step(u, noisy, *coefficients)
        return torch.einsum("kc,...khw->...chw", OPPONENT, u)


def photograph(name: str) -> Tensor:
    import skimage.data

    return torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1) / 255


def with_noise(clean: Tensor) -> Tensor:
    return clean + NOISE * torch.randn_like(clean)


def random_crops(images: Sequence[Tensor]) -> Tensor:
    crops = []
    for k in range(CROPS):
        image = images[k % len(images)]
        top, left = (int(torch.randint(size - CROP_SIZE, ())) for size in image.shape[1:])
        crops.append(image[:, top : top + CROP_SIZE, left : left + CROP_SIZE])
    return torch.stack(crops)


def psnr(image: Tensor, clean: Tensor) -> float:
    return -10 * F.mse_loss(image.clamp(0, 1), clean).log10().item()


def train(model: Filter, images: Sequence[Tensor], iterations: int) -> list[float]:
    from tqdm import trange

    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iterations)
    losses = []
    for _ in (progress := trange(iterations, desc="learning")):
        clean = random_crops(images)
        loss = F.mse_loss(model(with_noise(clean)), clean)
        optimizer.zero_grad()
        loss.log().backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        progress.set_postfix_str(f"loss {losses[-1]:.5f}", refresh=False)
    return losses


def compare_speed(model: Filter, clean: Tensor) -> tuple[float, float]:
    """The median seconds of a forward and backward pass: ours, then plain PyTorch's."""
    noisy = with_noise(clean)

    def timed(step: Callable[..., Tensor]) -> tuple[float, Tensor]:
        start = time.perf_counter()
        loss = F.mse_loss(model(noisy, step), clean)
        gradients = torch.autograd.grad(loss.log(), list(model.parameters()))
        return time.perf_counter() - start, torch.cat([g.flatten() for g in gradients])

    torch.testing.assert_close(timed(diffuse)[1], timed(diffuse_torch)[1], rtol=1e-3, atol=1e-5)
    turns = [(timed(diffuse)[0], timed(diffuse_torch)[0]) for _ in range(5)]
    ours, plain = map(statistics.median, zip(*turns))
    return ours, plain


def save_picture(path: Path, images: dict[str, Tensor], losses: list[float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(15, 5.2), layout="constrained")
    *frames, curve = figure.subplots(1, len(images) + 1)
    for frame, (title, image) in zip(frames, images.items()):
        frame.imshow(image.clamp(0, 1).permute(1, 2, 0).numpy())
        frame.set_title(title)
        frame.set_axis_off()
    curve.semilogy(losses)
    curve.set(
        title="Training loss, on two other photographs",
        xlabel="iteration",
        ylabel="mean squared error",
    )
    figure.savefig(path, dpi=110)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_ops demo", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="the picture to save")
    parser.add_argument("--iterations", type=int, default=120, help="of training (default 120)")
    options = parser.parse_args(arguments)
    if options.iterations < 1:
        parser.error("--iterations must be at least 1")
    if not options.output.parent.is_dir():
        parser.error(f"--output: there is no folder {options.output.parent}")
    missing = [m for m in ("matplotlib", "skimage", "tqdm") if not importlib.util.find_spec(m)]
    if missing:
        sys.exit(f"The demo needs {', '.join(missing)}: pip install 'torch-ops[demo]'")

    torch.manual_seed(0)
    print(f"Learning {STEPS} steps of a diffusion stencil. Its first call builds the kernels.")
    model, examples = Filter(), [photograph("coffee"), photograph("chelsea")]
    losses = train(model, examples, options.iterations)

    clean = photograph("astronaut")
    noisy = with_noise(clean)
    with torch.no_grad():
        restored = model(noisy)
    before, after = psnr(noisy, clean), psnr(restored, clean)
    print(f"PSNR of a photograph it has not seen: {before:.1f} dB noisy, {after:.1f} dB restored")

    ours, plain = compare_speed(model, random_crops(examples))
    print(
        f"Forward and backward: {1e3 * ours:.1f} ms, against {1e3 * plain:.1f} ms in plain PyTorch "
        f"({plain / ours:.1f} times as fast)"
    )
    images = {f"Noisy, {before:.1f} dB": noisy, f"Restored, {after:.1f} dB": restored}
    save_picture(options.output, images, losses)
    print(f"Saved {options.output}")
    return 0
