"""Stereo matching on the motorcycle pair that scikit-image ships (Middlebury 2014).

`python stereo.py [PICTURE]` prints the error against the true disparity and saves a picture.
"""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_ops as to

lib = to.Library("stereo")

RADIUS = 5  # of the window


@lib.formula("[h, w], [h, w] -> [levels, h, w]", boundary="replicate")
def matching_cost(left: Tensor, right: Tensor, levels: int, softness: float = 0.01):
    """A soft census transform of both images, compared at each disparity over a square window."""
    h, w = left.shape

    def census(image):
        def brighter(p, q, i, j):
            return to.tanh((image[i + p - 2, j + q - 2] - image[i, j]) / softness)

        return to.stage((5, 5, h, w), brighter, "replicate")

    a, b = census(left), census(right)

    def difference(d, i, j):
        return to.sum((5, 5), lambda p, q: abs(a[p, q, i, j] - b[p, q, i, j - d]))

    window, volume = to.range(-RADIUS, RADIUS + 1), (levels, h, w)
    pixels = to.stage(volume, difference, "zeros")
    rows = to.stage(volume, lambda d, i, j: to.sum(window, lambda q: pixels[d, i, j + q]), "zeros")
    return lambda d, i, j: to.sum(window, lambda p: rows[d, i + p, j])


@lib.formula("[levels, h, w] -> [h, w]", boundary="replicate")
def best_disparity(cost: Tensor):
    """The cheapest level, refined by a parabola through its neighbours."""

    def pixel(i, j):
        d = to.argmin(cost.shape[0], lambda d: cost[d, i, j])
        below, at, above = (cost[d + step, i, j] for step in (-1, 0, 1))
        curvature = below + above - 2 * at
        return d + to.where(curvature > 0, (below - above) / (2 * curvature), 0)

    return pixel


def matching_cost_torch(left: Tensor, right: Tensor, levels: int, softness: float = 0.01) -> Tensor:
    h, w = left.shape

    def census(image: Tensor) -> Tensor:
        around = F.unfold(F.pad(image[None], (2, 2, 2, 2), mode="replicate"), 5).view(25, h, w)
        return torch.tanh((around - image) / softness)

    a, b = census(left), F.pad(census(right), (levels, 0), mode="replicate")
    pixels = torch.stack([(a - b[..., levels - d :][..., :w]).abs().sum(0) for d in range(levels)])
    return F.avg_pool2d(pixels, 2 * RADIUS + 1, 1, RADIUS, divisor_override=1)


def best_disparity_torch(cost: Tensor) -> Tensor:
    d = cost.argmin(0, keepdim=True)
    below, at, above = (cost.gather(0, (d + step).clamp(0, len(cost) - 1)) for step in (-1, 0, 1))
    curvature = below + above - 2 * at
    return (d + torch.where(curvature > 0, (below - above) / (2 * curvature), 0))[0]


def main(picture: str = "stereo.png") -> tuple[float, float]:
    from matplotlib.figure import Figure
    from skimage import color, data

    *pair, truth = data.stereo_motorcycle()
    left, right = (torch.from_numpy(color.rgb2gray(image)).float() for image in pair)
    disparity = best_disparity(matching_cost(left, right, 64))

    truth = torch.from_numpy(truth)
    errors = (disparity - truth)[truth.isfinite()].abs()
    median, wrong = errors.median().item(), (errors > 2).float().mean().item()
    summary = f"median error {median:.2f} px, {wrong:.1%} off by more than 2 px"
    print(summary)

    figure = Figure(figsize=(15, 3.8), layout="constrained")
    panels = {"Left image": pair[0], summary.capitalize(): disparity, "True disparity": truth}
    for frame, (title, image) in zip(figure.subplots(1, 3), panels.items()):
        frame.imshow(image, vmin=0, vmax=64)
        frame.set_title(title)
        frame.set_axis_off()
    figure.savefig(picture)
    print(f"Saved {picture}")
    return median, wrong


if __name__ == "__main__":
    main(*sys.argv[1:])
