"""Six operators from six families. No rule of the scheduler was chosen with them in view."""

import torch
import torch.nn.functional as F
from tuning import integers
from workloads import Workload

import torch_ops as to

GROUPS = 8


def gray_scott(state, feed: float = 0.04, kill: float = 0.06):
    def cell(s, i, j):
        def laplacian(k):
            sides = sum(state[k, i + d, j] + state[k, i, j + d] for d in (-1, 1))
            return sides - 4 * state[k, i, j]

        u, v = state[0, i, j], state[1, i, j]
        reaction = u * v * v
        next_u = u + 0.16 * laplacian(0) - reaction + feed * (1 - u)
        return to.where(s == 0, next_u, v + 0.08 * laplacian(1) + reaction - (feed + kill) * v)

    return cell


def gray_scott_torch(state, feed=0.04, kill=0.06):
    def laplacian(x):
        return x.roll(1, -2) + x.roll(-1, -2) + x.roll(1, -1) + x.roll(-1, -1) - 4 * x

    u, v = state.unbind(-3)
    reaction = u * v * v
    next_u = u + 0.16 * laplacian(u) - reaction + feed * (1 - u)
    return torch.stack([next_u, v + 0.08 * laplacian(v) + reaction - (feed + kill) * v], -3)


def box_iou(a, b):
    def area(box, i):
        return (box[i, 2] - box[i, 0]) * (box[i, 3] - box[i, 1])

    def pair(i, j):
        def overlap(k):
            return to.clamp(to.minimum(a[i, k + 2], b[j, k + 2]) - to.maximum(a[i, k], b[j, k]), 0)

        shared = overlap(0) * overlap(1)
        return shared / (area(a, i) + area(b, j) - shared)

    return pair


def box_iou_torch(a, b):
    area_a, area_b = ((box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1]) for box in (a, b))
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    width, height = sides.clamp(min=0).unbind(-1)
    shared = width * height
    return shared / (area_a[:, None] + area_b - shared)


def focal_loss(logit, target, alpha: float = 0.25):
    p = to.sigmoid(logit)
    entropy = to.clamp(logit, 0) - logit * target + to.log1p(to.exp(-to.abs(logit)))
    missed = p * (1 - target) + (1 - p) * target
    return (alpha * target + (1 - alpha) * (1 - target)) * missed**2 * entropy


def focal_loss_torch(logit, target, alpha=0.25):
    p = torch.sigmoid(logit)
    entropy = F.binary_cross_entropy_with_logits(logit, target, reduction="none")
    missed = p * (1 - target) + (1 - p) * target
    return (alpha * target + (1 - alpha) * (1 - target)) * missed**2 * entropy


def colour_table(image, table):
    def pixel(c, i, j):
        def blend(corner):
            if len(corner) == 3:
                return table[c, corner[2], corner[1], corner[0]]
            position = image[len(corner), i, j] * (table.shape[1] - 1)
            low = to.floor(position).long()
            below, above = blend((*corner, low)), blend((*corner, low + 1))
            return below + (position - low) * (above - below)

        return blend(())

    return pixel


def colour_table_torch(image, table):
    grid = 2 * image.permute(1, 2, 0) - 1
    return F.grid_sample(table[None], grid[None, None], align_corners=True)[0, :, 0]


def lennard_jones(position, neighbours):
    def energy(i, k):
        j = neighbours[i, k]
        inverse6 = (to.sum(3, lambda c: (position[i, c] - position[j, c]) ** 2) + 1) ** -3
        return 4 * inverse6 * (inverse6 - 1)

    return lambda i: to.sum(neighbours.shape[1], lambda k: energy(i, k))


def lennard_jones_torch(position, neighbours):
    inverse6 = (((position[:, None] - position[neighbours]) ** 2).sum(-1) + 1) ** -3
    return (4 * inverse6 * (inverse6 - 1)).sum(1)


def group_norm_silu(x, weight, bias):
    members, n = x.shape[1:]
    count = members * n
    mean = to.stage(GROUPS, lambda g: to.sum((members, n), lambda c, k: x[g, c, k]) / count)
    spread = to.stage(
        GROUPS, lambda g: to.sum((members, n), lambda c, k: (x[g, c, k] - mean[g]) ** 2) / count
    )

    def element(g, c, k):
        y = (x[g, c, k] - mean[g]) * to.rsqrt(spread[g] + 1e-5) * weight[g, c] + bias[g, c]
        return y * to.sigmoid(y)

    return element


def group_norm_silu_torch(x, weight, bias):
    return F.silu(F.group_norm(x.flatten(1, 2), GROUPS, weight.flatten(), bias.flatten())).view_as(
        x
    )


def boxes(count):
    def make():
        corner = torch.rand(count, 2)
        return torch.cat([corner, corner + 0.05 + torch.rand(count, 2) / 2], 1).requires_grad_()

    return make


def uniform(*shape, requires_grad=True):
    return lambda: torch.rand(shape, requires_grad=requires_grad)


HELD_OUT = {
    w.formula.__name__: w
    for w in (
        Workload(
            gray_scott, gray_scott_torch, "[..., 2, h, w] -> [..., 2, h, w]", "circular",
            [uniform(2, 1536, 1536)], [uniform(3, 2, 7, 37)],
        ),
        Workload(
            box_iou, box_iou_torch, "[m, 4], [n, 4] -> [m, n]", None,
            [boxes(2000)] * 2, [boxes(21), boxes(37)],
        ),
        Workload(
            focal_loss, focal_loss_torch, None, None,
            [(50000, 80), uniform(50000, 80, requires_grad=False)],
            [(5, 37), uniform(5, 37, requires_grad=False)],
        ),
        Workload(
            colour_table, colour_table_torch, "[3, h, w], [3, s, s, s] -> [3, h, w]", "zeros",
            [uniform(3, 720, 1280), (3, 33, 33, 33)], [uniform(3, 7, 37), (3, 5, 5, 5)],
        ),
        Workload(
            lennard_jones, lennard_jones_torch, "[n, 3], int64[n, k] -> [n]", None,
            [(32768, 3), integers(32768, 32768, 64)], [(21, 3), integers(21, 21, 37)],
        ),
        Workload(
            group_norm_silu, group_norm_silu_torch,
            f"[..., {GROUPS}, c, n], [{GROUPS}, c], [{GROUPS}, c] -> [..., {GROUPS}, c, n]", None,
            [(8, GROUPS, 16, 4096), *[(GROUPS, 16)] * 2], [(2, GROUPS, 3, 37), *[(GROUPS, 3)] * 2],
        ),
    )
}  # fmt: skip
