"""Sums of products. The compiler gives the large ones to the matrix library."""

import math
import re
from collections.abc import Sequence
from typing import Any

from .._formula import language as to
from .._formula.sizes import Int, common, extent, is_fixed
from .._formula.tensors import Index, element, lazy, sample
from .._formula.values import operate
from .axes import X, axes_of, axis_of, broadcast_shapes, check, expanded, kind, replaced, spread
from .dtypes import like
from .joining import stack
from .makers import dropout
from .rows import Family

family = Family("Products")
row = family.row

Labelled = tuple[X, Sequence[Any]]  # a tensor, and a label for each of its axes


def _contracted(operands: Sequence[Labelled], result: Sequence[Any]) -> X:
    """The product of the operands, summed over the labels that `result` does not have."""
    sizes: dict[Any, Int] = {}
    for x, labels in operands:
        for label, size in zip(labels, x.shape):
            (sizes[label],) = broadcast_shapes([sizes.get(label, 1)], [size])
    summed = [label for label in sizes if label not in result]

    def at(index: Index) -> X:
        def term(*inner: X) -> X:
            places = dict(zip([*result, *summed], [*index, *inner]))
            first, *others = (
                element(x, [0 if is_fixed(s, 1) else places[l] for l, s in zip(labels, x.shape)])
                for x, labels in operands
            )
            return first * others[0] if others else first

        return to.sum([extent(sizes[label]) for label in summed], term) if summed else term()

    tensors = [x for x, _ in operands]
    return lazy([sizes[label] for label in result], at, *tensors, reduces=bool(summed))


def _labels(subscript: str, rank: int) -> list[Any]:
    """The axes under `...` are numbered from the last."""
    check(
        re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", subscript), f"einsum cannot read {subscript!r}"
    )
    before, dots, after = subscript.partition("...")
    count = rank - len(before + after)
    check(count == 0 or (dots and count > 0), f"{subscript!r} does not fit {rank} axes")
    return [*before, *range(-count, 0), *after]


@row("torch.einsum")
def einsum(equation: str, *tensors: X) -> X:
    operands = spread(tensors)
    check(isinstance(equation, str), "in a formula, einsum takes its equation as a string")
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    check(len(subscripts) == len(operands), f"{equation!r} does not fit {len(operands)} tensors")
    terms = [(x, _labels(own, len(x.shape))) for x, own in zip(operands, subscripts)]
    for x, labels in terms:
        for label, size in zip(labels, x.shape):
            common(x.shape[labels.index(label)], size)
    used = [label for _, labels in terms for label in labels]
    if not arrow:
        right = "..." + "".join(
            sorted(l for l in used if isinstance(l, str) and used.count(l) == 1)
        )
    batch = len({label for label in used if isinstance(label, int)}) if "..." in right else 0
    result = _labels(right, len(right.replace("...", "")) + batch)
    check(len({*result}) == len(result) and {*result} <= {*used}, f"{equation!r} has a bad result")
    while len(terms) > 2:
        needed = {*result, *(label for _, labels in terms[2:] for label in labels)}
        kept = [label for label in dict.fromkeys([*terms[0][1], *terms[1][1]]) if label in needed]
        terms[:2] = [(_contracted(terms[:2], kept), kept)]
    return _contracted(terms, result)


@row("matmul linalg.matmul")
def matmul(x: X, other: X) -> X:
    check(x.shape and other.shape, "a matrix product needs an axis on each side: use *")
    common(x.shape[-1], other.shape[-2 if len(other.shape) > 1 else 0])
    (left, i), (right, j) = (
        ("k", "") if len(y.shape) == 1 else own
        for y, own in ((x, ("...ik", "i")), (other, ("...kj", "j")))
    )
    return einsum(f"{left},{right}->...{i}{j}", x, other)


def _ranked(name: str, ranks: tuple[int, int], x: X, other: X) -> X:
    found = len(x.shape), len(other.shape)
    check(found == ranks, f"{name} takes {ranks[0]} and {ranks[1]} axes, got {x!r} and {other!r}")
    if name == "bmm":
        common(x.shape[0], other.shape[0])
    return x[:, None] * other if name == "outer" else matmul(x, other)


mm = row("mm")(lambda x, mat2: _ranked("mm", (2, 2), x, mat2))
bmm = row("bmm")(lambda x, mat2: _ranked("bmm", (3, 3), x, mat2))
mv = row("mv")(lambda x, vec: _ranked("mv", (2, 1), x, vec))
dot = row("dot")(lambda x, tensor: _ranked("dot", (1, 1), x, tensor))
outer = row("outer ger")(lambda x, vec2: _ranked("outer", (1, 1), x, vec2))
row("vdot")(lambda x, other: dot(x.conj(), other))
row("linalg.vecdot")(lambda x, y, *, dim=-1: (x.conj() * y).sum(dim))


def _added(x: X, result: X, beta: X, alpha: X) -> X:
    """With beta=0, even a NaN in `x` is ignored."""
    model = sample(result) * sample(x)
    result = result if is_fixed(alpha, 1) else like(alpha, model) * result
    return result + expanded(to.where(beta == 0, False, like(beta, model) * x), result.shape)


row("addmm")(lambda x, mat1, mat2, *, beta=1, alpha=1: _added(x, mm(mat1, mat2), beta, alpha))
row("addmv")(lambda x, mat, vec, *, beta=1, alpha=1: _added(x, mv(mat, vec), beta, alpha))
row("addr")(lambda x, vec1, vec2, *, beta=1, alpha=1: _added(x, outer(vec1, vec2), beta, alpha))
row("baddbmm")(
    lambda x, batch1, batch2, *, beta=1, alpha=1: _added(x, bmm(batch1, batch2), beta, alpha)
)


@row("F.linear")
def linear(x: X, weight: X, bias: X = None) -> X:
    result = matmul(x, weight.t())
    return result if bias is None else result + bias


@row("F.bilinear")
def bilinear(input1: X, input2: X, weight: X, bias: X = None) -> X:
    result = einsum("...i,oij,...j->...o", input1, weight, input2)
    return result if bias is None else result + bias


@row("torch.tensordot")
def tensordot(a: X, b: X, dims: Any = 2) -> X:
    if isinstance(dims, int):
        dims = list(range(-dims, 0)), list(range(dims))
    left, right = (
        [axis_of(d, len(x.shape)) for d in spread([own])] for x, own in zip((a, b), dims)
    )
    check(len(left) == len(right), "tensordot needs as many axes on each side")
    for i, j in zip(left, right):
        broadcast_shapes([a.shape[i]], [b.shape[j]])
    first = list(range(len(a.shape)))
    second = [left[right.index(j)] if j in right else len(first) + j for j in range(len(b.shape))]
    return _contracted([(a, first), (b, second)], [l for l in first + second if l not in left])


@row()
def inner(x: X, other: X) -> X:
    if not (x.shape and other.shape):
        return x * other
    common(x.shape[-1], other.shape[-1])
    return tensordot(x, other, ([-1], [-1]))


@row()
def trace(x: X) -> X:
    check(len(x.shape) == 2, f"expected a matrix, got {x!r}")
    return x.diagonal().sum()


@row()
def cross(x: X, other: X, dim: Any = None) -> X:
    check(x.shape and len(x.shape) == len(other.shape), "cross needs tensors with as many axes")
    if dim is None:
        sized = [
            axis for axis, size in enumerate(x.shape) if not isinstance(size, int) or size == 3
        ]
        if not sized or not is_fixed(x.shape[sized[0]], 3):
            raise TypeError("give cross its dim: the first axis of size 3 is not known")
        dim = sized[0]
    (axis,) = axes_of(dim, len(x.shape))
    parts = []
    for y in (x, other):
        common(3, y.shape[axis])
        at = lambda k, y=y: lazy(
            replaced(y.shape, axis), lambda i: element(y, [*i[:axis], k, *i[axis:]]), y
        )
        parts.append([at(k) for k in range(3)])
    a, b = parts
    return stack([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)], axis)


row("linalg.cross")(lambda x, other, *, dim=-1: cross(x, other, dim))


@row("torch.cdist")
def cdist(x1: X, x2: X, p: X = 2.0, compute_mode: Any = None) -> X:
    check(len(x1.shape) >= 2 and len(x2.shape) >= 2, "cdist takes sets of rows")
    common(x1.shape[-1], x2.shape[-1])
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)


@row("F.scaled_dot_product_attention")
def attention(
    query: X,
    key: X,
    value: X,
    attn_mask: X = None,
    dropout_p: X = 0.0,
    is_causal: bool = False,
    scale: X = None,
    enable_gqa: bool = False,
) -> X:
    if enable_gqa:
        key, value = (y.repeat_interleave(query.shape[-3] // y.shape[-3], -3) for y in (key, value))
    scores = matmul(query, key.mT) * (to.rsqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        seen = lazy(scores.shape[-2:], lambda index: index[1] <= index[0])
        scores = to.where(seen, scores, -math.inf)
    if attn_mask is None:
        return matmul(dropout(scores.softmax(-1), dropout_p), value)
    is_bool = kind(attn_mask) == "bool"
    scores = to.where(attn_mask, scores, -math.inf) if is_bool else scores + attn_mask
    # A row that sees nothing gives zeros.
    top = operate("shift", scores.amax(-1, keepdim=True))
    weights = to.exp(scores - to.where(top == -math.inf, 0.0, top))
    total = to.where(top == -math.inf, 1.0, weights.sum(-1, keepdim=True))
    return matmul(dropout(weights / total, dropout_p), value)
