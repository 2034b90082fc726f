"""The losses of `torch.nn.functional`."""

import functools
import math
from collections.abc import Callable
from typing import Any

from .._formula import language as to
from .._formula.context import current_trace
from .._formula.sizes import checked, common
from .._formula.tensors import Index, element, lazy
from .._formula.values import operate
from .activations import logsigmoid
from .axes import NEEDS_AXES, X, check, elementwise, inserted, kind, replaced
from .pointwise import xlogy
from .rows import Family

family = Family("Losses")


def _reduction(options: dict[str, Any]) -> str:
    """Takes the keywords that say it out of `options`. Two of them are deprecated."""
    average, reduce = options.pop("size_average", None), options.pop("reduce", None)
    reduction: str = options.pop("reduction", "mean")
    if average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if average is False else "mean"
    check(reduction in ("none", "mean", "sum", "batchmean"), f"{reduction!r} is no reduction")
    if reduction != "none" and current_trace().setting.is_pointwise:
        raise TypeError(f'reduction="{reduction}" {NEEDS_AXES}, or pass reduction="none"')
    return reduction


def _loss(spellings: str) -> Callable[[Callable[..., X]], Callable[..., X]]:
    """For a function that gives the loss of each element."""

    def enter(each: Callable[..., X]) -> Callable[..., X]:
        @functools.wraps(each)
        def loss(*args: X, **options: Any) -> X:
            reduction = _reduction(options)
            check(reduction != "batchmean" or each is kl_div, '"batchmean" is for kl_div')
            losses = each(*args, **options)
            if reduction == "batchmean":
                return losses.sum() / (losses.shape[0] if losses.shape else 1)
            if (
                reduction == "mean"
                and each in (_squared, _absolute)
                and options.get("weight") is not None
            ):
                return losses.sum() / options["weight"].sum()
            return losses if reduction == "none" else getattr(losses, reduction)()

        family.anywhere(spellings)(loss)
        return each

    return enter


def _weighted(losses: X, weight: X) -> X:
    return losses if weight is None else losses * weight


def _same_shape(x: X, target: X) -> None:
    check(len(x.shape) == len(target.shape), f"the target {target!r} needs the shape of {x!r}")
    for size, own in zip(x.shape, target.shape):
        common(size, own)


@_loss("F.mse_loss")
def _squared(x: X, target: X, weight: X = None) -> X:
    return _weighted((x - target) ** 2, weight)


@_loss("F.l1_loss")
def _absolute(x: X, target: X, weight: X = None) -> X:
    return _weighted(to.abs(x - target), weight)


@_loss("F.smooth_l1_loss")
def smooth_l1_loss(x: X, target: X, beta: X = 1.0) -> X:
    error = x - target
    return to.where(to.abs(error) < beta, 0.5 * error * error / beta, to.abs(error) - 0.5 * beta)


@_loss("F.huber_loss")
def huber_loss(x: X, target: X, delta: X = 1.0, weight: X = None) -> X:
    check(not isinstance(delta, (int, float)) or delta > 0, f"delta is positive, got {delta}")
    return _weighted(delta * smooth_l1_loss(x, target, delta), weight)


@_loss("F.binary_cross_entropy")
def binary_cross_entropy(x: X, target: X, weight: X = None) -> X:
    """PyTorch limits the logarithms to -100, and the divisor of the slope to 1e-12."""
    _same_shape(x, target)

    def each(p: X, y: X) -> X:
        fixed = to.detach(p)
        loss = (y - 1) * to.log1p(-fixed).clamp_min(-100) - y * to.log(fixed).clamp_min(-100)
        is_far = (1 - p) * p > 1e-12
        exact = (y - 1) * to.log1p(-p) - y * to.log(p)
        return to.where(is_far, exact, loss + operate("sloped", 0.0, p, (p - y) * 1e12))

    return _weighted(elementwise(each)(x, target), weight)


@_loss("F.binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(x: X, target: X, weight: X = None, pos_weight: X = None) -> X:
    _same_shape(x, target)
    scale = 1 if pos_weight is None else (pos_weight - 1) * target + 1
    return _weighted((1 - target) * x - scale * logsigmoid(x), weight)


@_loss("F.kl_div")
def kl_div(x: X, target: X, log_target: bool = False) -> X:
    return to.exp(target) * (target - x) if log_target else xlogy(target, target) - target * x


@_loss("F.poisson_nll_loss")
def poisson_nll_loss(
    x: X, target: X, log_input: bool = True, full: bool = False, eps: X = 1e-8
) -> X:
    loss = to.exp(x) - target * x if log_input else x - target * to.log(x + eps)
    stirling = target * to.log(target) - target + 0.5 * to.log(2 * math.pi * target)
    return loss + to.where(target > 1, stirling, 0.0) if full else loss


@_loss("F.gaussian_nll_loss")
def gaussian_nll_loss(x: X, target: X, var: X, full: bool = False, eps: X = 1e-6) -> X:
    if hasattr(var, "shape") and len(var.shape) == len(x.shape) - 1:
        var = var[..., None]
    var = operate("sloped", to.maximum(var, eps), var, 1.0)
    return 0.5 * (to.log(var) + (x - target) ** 2 / var + full * math.log(2 * math.pi))


@_loss("F.soft_margin_loss")
def soft_margin_loss(x: X, target: X) -> X:
    return -logsigmoid(x * target)


@_loss("F.margin_ranking_loss")
def margin_ranking_loss(x: X, other: X, target: X, margin: X = 0) -> X:
    check(len(x.shape) == len(other.shape) == len(target.shape), "the tensors need as many axes")
    return (margin - target * (x - other)).clamp_min(0)


@_loss("F.hinge_embedding_loss")
def hinge_embedding_loss(x: X, target: X, margin: X = 1.0) -> X:
    return to.where(target != 1, (margin - x).clamp_min(0), 0.0) + to.where(target != -1, x, 0.0)


@_loss("F.cosine_embedding_loss")
def cosine_embedding_loss(x: X, other: X, target: X, margin: X = 0) -> X:
    squares = ((x * x).sum(-1) + 1e-12) * ((other * other).sum(-1) + 1e-12)
    cosine = (x * other).sum(-1) / to.sqrt(squares)
    unlike = to.where(target == -1, (cosine - margin).clamp_min(0), 0.0)
    return to.where(target == 1, 1 - cosine, unlike)


@_loss("F.triplet_margin_loss")
def triplet_margin_loss(
    anchor: X,
    positive: X,
    negative: X,
    margin: X = 1.0,
    p: X = 2,
    eps: X = 1e-6,
    swap: bool = False,
) -> X:
    check(
        len(anchor.shape) == len(positive.shape) == len(negative.shape),
        "the tensors need as many axes",
    )
    check(not isinstance(margin, (int, float)) or margin > 0, f"margin is positive, got {margin}")
    distance = lambda a, b: (a - b + eps).norm(p, -1)
    far = distance(anchor, negative)
    far = to.minimum(far, distance(positive, negative)) if swap else far
    return (margin + distance(anchor, positive) - far).clamp_min(0)


def _class_axis(x: X, weight: X) -> tuple[int, X]:
    """And the weight along it."""
    check(x.shape, "expected an axis of classes")
    axis = int(len(x.shape) > 1)
    if weight is not None:
        check(len(weight.shape) == 1, f"expected one weight for each class, got {weight!r}")
        common(x.shape[axis], weight.shape[0])
        weight = weight[(..., *[None] * (len(x.shape) - axis - 1))]
    return axis, weight


def _of_labels(x: X, target: X, weight: X, ignored: X, smoothing: X, reduction: str) -> X:
    axis, spread_weight = _class_axis(x, weight)
    if kind(target) != "long":
        raise TypeError("class labels are integers: declare them as int64[...] in the shape string")
    if len(x.shape) == 1 and target.shape:
        target = target.reshape(())
    _same_shape(lazy(replaced(x.shape, axis), lambda _: 0), target)
    label = lambda index: checked(element(target, index), x.shape[axis])
    share = lambda index: 1.0 if weight is None else element(weight, [label(index)])

    def own(index: Index) -> X:
        return -element(x, inserted(index, axis, label(index))) * share(index)

    losses = lazy(target.shape, own, x, target)
    if not (isinstance(smoothing, (int, float)) and smoothing == 0):
        losses = (1 - smoothing) * losses - smoothing * _weighted(x, spread_weight).mean(axis)
    losses = to.where(target != ignored, losses, 0.0)
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    return losses.sum() / to.where(target != ignored, lazy(target.shape, share, target), 0.0).sum()


@family.row("F.nll_loss")
def nll_loss(x: X, target: X, weight: X = None, ignore_index: X = -100, **options: Any) -> X:
    return _of_labels(x, target, weight, ignore_index, 0, _reduction(options))


@family.row("F.cross_entropy")
def cross_entropy(
    x: X,
    target: X,
    weight: X = None,
    ignore_index: X = -100,
    label_smoothing: X = 0.0,
    **options: Any,
) -> X:
    reduction, (axis, spread_weight) = _reduction(options), _class_axis(x, weight)
    logarithms = x.log_softmax(axis)
    if kind(target) != "float" or len(target.shape) != len(x.shape):
        return _of_labels(logarithms, target, weight, ignore_index, label_smoothing, reduction)
    _same_shape(x, target)
    target = target * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    losses = -_weighted(logarithms * target, spread_weight).sum(axis)
    return losses if reduction == "none" else getattr(losses, reduction)()
