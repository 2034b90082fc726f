"""Normalising layers."""

from collections.abc import Sequence
from typing import Any

import torch

from .._formula import language as to
from .._formula.sizes import as_integer, at_least, common, product, quotient, require
from .._formula.values import operate
from .axes import X, check, spread
from .dtypes import dtype_of
from .rows import Family

family = Family("Layers")
row = family.row


def _standardised(x: X, axes: Sequence[int], eps: X) -> X:
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    return (x - mean) * to.rsqrt(variance + eps)


def _affine(x: X, weight: X, bias: X) -> X:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _last_axes(x: X, normalized_shape: Any, *parameters: X) -> list[int]:
    shape = [as_integer(size) for size in spread([normalized_shape])]
    check(0 < len(shape) <= len(x.shape), f"{x!r} does not end in the shape {shape}")
    for own in (x.shape[-len(shape) :], *(p.shape for p in parameters if p is not None)):
        check(len(own) == len(shape), f"expected the shape {shape}, got {list(own)}")
        for wanted, size in zip(shape, own):
            common(wanted, size)
    return list(range(-len(shape), 0))


@row("F.layer_norm torch.layer_norm")
def layer_norm(
    x: X,
    normalized_shape: Any,
    weight: X = None,
    bias: X = None,
    eps: X = 1e-5,
    cudnn_enable: bool = True,
) -> X:
    return _affine(
        _standardised(x, _last_axes(x, normalized_shape, weight, bias), eps), weight, bias
    )


@row("F.rms_norm torch.rms_norm")
def rms_norm(x: X, normalized_shape: Any, weight: X = None, eps: X = None) -> X:
    if eps is None:
        eps = torch.finfo(torch.promote_types(dtype_of(x), torch.float32)).eps
    squares = (x * x).mean(_last_axes(x, normalized_shape, weight), keepdim=True)
    return _affine(x * to.rsqrt(squares + eps), weight, None)


def _by_channel(x: X, *parameters: X) -> list[X]:
    check(len(x.shape) >= 2, f"expected named axes for the batch and the channels, got {x!r}")
    for p in parameters:
        if p is not None:
            check(len(p.shape) == 1, f"expected one number for each channel, got {p!r}")
            common(x.shape[1], p.shape[0])
    return [None if p is None else p[(..., *[None] * (len(x.shape) - 2))] for p in parameters]


@row("F.group_norm torch.group_norm")
def group_norm(
    x: X,
    num_groups: Any,
    weight: X = None,
    bias: X = None,
    eps: X = 1e-5,
    cudnn_enabled: bool = True,
) -> X:
    weight, bias = _by_channel(x, weight, bias)
    channels, groups = x.shape[1], as_integer(num_groups)
    at_least(groups, 1)
    require("divisible", operate("eq", channels % groups, 0), channels, groups)
    grouped = x.unflatten(1, (groups, quotient(channels, groups)))
    result = _standardised(grouped, list(range(2, len(grouped.shape))), eps)
    return _affine(result.view(x.shape), weight, bias)


def _with_statistics(
    x: X, axes: list[int], running: Sequence[X], uses_own: bool, momentum: X, eps: X
) -> X:
    mean, variance = _by_channel(x, *running)
    if not uses_own:
        check(mean is not None and variance is not None, "evaluation needs running statistics")
        return (x - mean) * to.rsqrt(variance + eps)
    at_least(product(x.shape[axis] for axis in axes), 2)
    with torch.no_grad():
        for kept, own in zip(running, torch.var_mean(x, axes)[::-1]):
            if kept is not None:
                kept.lerp_(own.mean(0) if len(own.shape) > 1 else own, momentum)
    return _standardised(x, axes, eps)


@row("F.batch_norm", writes=True)
def batch_norm(
    x: X,
    running_mean: X,
    running_var: X,
    weight: X = None,
    bias: X = None,
    training: bool = False,
    momentum: X = 0.1,
    eps: X = 1e-5,
) -> X:
    axes = [0, *range(2, len(x.shape))]
    result = _with_statistics(x, axes, (running_mean, running_var), training, momentum, eps)
    return _affine(result, *_by_channel(x, weight, bias))


@row("F.instance_norm", writes=True)
def instance_norm(
    x: X,
    running_mean: X = None,
    running_var: X = None,
    weight: X = None,
    bias: X = None,
    use_input_stats: bool = True,
    momentum: X = 0.1,
    eps: X = 1e-5,
) -> X:
    axes = list(range(2, len(x.shape)))
    result = _with_statistics(x, axes, (running_mean, running_var), use_input_stats, momentum, eps)
    return _affine(result, *_by_channel(x, weight, bias))


@row("F.normalize")
def normalize(x: X, p: X = 2.0, dim: Any = 1, eps: X = 1e-12) -> X:
    return x / x.norm(p, dim, keepdim=True).clamp_min(eps)


@row("F.cosine_similarity")
def cosine_similarity(x1: X, x2: X, dim: int = 1, eps: X = 1e-8) -> X:
    def unit(x: X) -> X:
        length = x.norm(2, dim, keepdim=True)
        return x / operate("sloped", length.clamp_min(eps), length, 1.0)

    first, second = torch.broadcast_tensors(x1, x2)
    return (unit(first) * unit(second)).sum(dim)


@row("F.pairwise_distance")
def pairwise_distance(x1: X, x2: X, p: X = 2.0, eps: X = 1e-6, keepdim: bool = False) -> X:
    return (x1 - x2 + eps).norm(p, -1, keepdim)
