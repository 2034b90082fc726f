"""Channels-last and transposed inputs under `layout="input"`, and sizes that are very short."""

import dataclasses
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from report import Settings, Table
from speed import race, tabulate
from workloads import WORKLOADS, Workload

import torch_ops as to

Shape = tuple[int, ...]
Arrange = Callable[[torch.Tensor], torch.Tensor]


@dataclasses.dataclass(frozen=True)
class FollowingInput(Workload):
    def define(self, lib: to.Library) -> to.Op:
        name = f"{self.formula.__name__}_following_input"
        define = lib.formula(self.shapes, boundary=self.boundary, name=name, layout="input")
        return define(self.formula)


def transposed(x: torch.Tensor) -> torch.Tensor:
    return x.mT.contiguous().mT if x.dim() > 1 else x


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(-3, -1).contiguous().movedim(-1, -3) if x.dim() > 2 else x


def channel_norm(x, weight, eps: float = 1e-6):
    channels = x.shape[0]
    scale = to.stage(
        x.shape[1:],
        lambda i, j: to.rsqrt(to.sum(channels, lambda c: x[c, i, j] ** 2) / channels + eps),
    )
    return lambda c, i, j: x[c, i, j] * scale[i, j] * weight[c]


def channel_norm_torch(x, weight, eps=1e-6):
    return x * torch.rsqrt((x * x).mean(-3, keepdim=True) + eps) * weight[:, None, None]


def average_pool(x):
    return lambda i, j: to.sum((2, 2), lambda a, b: x[2 * i + a, 2 * j + b]) / 4


def average_pool_torch(x):
    return F.avg_pool2d(x, 2)


def linear(x, weight):
    return lambda i, j: to.sum(x.shape[1], lambda k: x[i, k] * weight[j, k])


def linear_torch(x, weight):
    return F.linear(x, weight)


def column_sums(x):
    return lambda j: to.sum(x.shape[0], lambda i: x[i, j])


def column_sums_torch(x):
    return x.sum(0)


def scale_rows(x, weight):
    return x * weight


def _following(name: str, *timed: Shape) -> Workload:
    known = WORKLOADS[name]
    return FollowingInput(**vars(known) | {"timed": list(timed) or known.timed})


_IMAGES, _RGB, _SMALL = (2, 32, 96, 128), (4, 3, 256, 256), (2, 3, 6, 19)

LAYOUTS: list[tuple[str, Workload, Arrange]] = [
    ("heat, transposed", _following("heat"), transposed),
    ("rms_norm, transposed", _following("rms_norm"), transposed),
    ("heat, channels-last", _following("heat", _IMAGES, _IMAGES), channels_last),
    ("heat, 3 channels last", _following("heat", _RGB, _RGB), channels_last),
    ("correlation, channels-last", _following("correlation"), channels_last),
    ("resample, 3 channels last", _following("resample"), channels_last),
    (
        "channel_norm, channels-last",
        FollowingInput(
            channel_norm, channel_norm_torch, "[..., c, h, w], [c] -> [..., c, h, w]", None,
            [_IMAGES, (32,)], [_SMALL, (3,)],
        ),
        channels_last,
    ),
    (
        "average_pool, channels-last",
        FollowingInput(
            average_pool, average_pool_torch, "[..., h, w] -> [..., h // 2, w // 2]", None,
            [_IMAGES], [_SMALL],
        ),
        channels_last,
    ),
]  # fmt: skip

SHORT_SIZES = {
    "linear, one row": Workload(
        linear, linear_torch, "[m, k], [n, k] -> [m, n]", None,
        [(1, 2048), (2048, 2048)], [(1, 37), (19, 37)],
    ),
    "column_sums, one column": Workload(
        column_sums, column_sums_torch, "[n, d] -> [d]", None, [(2_000_000, 1)], [(37, 1)]
    ),
    "column_sums, 3 columns": Workload(
        column_sums, column_sums_torch, "[n, d] -> [d]", None, [(1_000_000, 3)], [(37, 3)]
    ),
    "scale_rows, 3 columns": Workload(
        scale_rows, torch.mul, None, None, [(1_000_000, 3), (3,)], [(37, 3), (3,)]
    ),
}  # fmt: skip


def _race_all(
    title: str, rows: list[tuple[str, Workload, Arrange]], settings: Settings
) -> Iterator[Table]:
    races = []
    for name, workload, arrange in rows:
        if settings.only and workload.formula.__name__ not in settings.only:
            continue
        inputs = [arrange(x.detach()).requires_grad_() for x in settings.inputs(workload)]
        races.append(race(name, workload, inputs, settings.rounds))
    return tabulate(title, races)


def layouts(settings: Settings) -> Iterator[Table]:
    yield from _race_all('Other memory orders, with layout="input"', LAYOUTS, settings)
    short = [(name, workload, torch.clone) for name, workload in SHORT_SIZES.items()]
    yield from _race_all("Short sizes", short, settings)
