"""Which sums go to the host's matrix product, and what is stored around them."""

import math

import pytest
import torch

import torch_ops as to
from tests.formulas.plans import counts, lib

on_both = pytest.mark.parametrize("device", ["cpu", "cuda"])
PAIR = "[m, k], [n, k] -> [m, n]"
HEAD = "[n, d], [n, d], [n, d] -> [n, d]"


def summed(term, after=lambda total: total):
    def example(a, b):
        return lambda i, j: after(to.sum(a.shape[1], lambda k: term(a[i, k], b[j, k], i, j, k)))

    return example


def pair_counts(formula, **options):
    return counts(formula, PAIR, [(5, 4), (6, 4)], tile_rows=8, m=5, n=6, k=4, **options)


@on_both
@pytest.mark.parametrize(
    "term",
    [
        lambda a, b, i, j, k: b * a,
        lambda a, b, i, j, k: -(to.sin(a) * 2 * b) / (k + 1),
        lambda a, b, i, j, k: a * b * (i - j),
        lambda a, b, i, j, k: to.where(k != 1, a * b, 0),
    ],
    ids=["swapped", "computed", "scaled_by_cell", "guarded_by_term"],
)
def test_a_product_is_found_however_it_is_written(term, device):
    assert pair_counts(summed(term), device=device)["multiplied"] == 5 * 6 * 4
    assert pair_counts(summed(term), device=device, backward=True)["multiplied"] == 2 * 5 * 6 * 4


def test_a_bare_product_stores_and_clears_nothing():
    for backward in (False, True):
        found = pair_counts(summed(lambda a, b, *_: a * b), backward=backward)
        assert found["products"] and not (found["allocated"] or found["filled"] or found["loads"])


def test_a_gradient_sums_before_it_goes_back_through_an_operand():
    gelu = lambda x: x * (1 + to.tanh(0.8 * (x + 0.04 * x**3)))
    found = pair_counts(summed(lambda a, b, *_: gelu(a) * b), backward=True)
    assert found["multiplied"] == 2 * 5 * 6 * 4


def test_a_gpu_keeps_a_guard_that_only_one_operand_sees():
    triangle = summed(lambda a, b, i, j, k: to.where(k <= i, a * b, 0))
    assert pair_counts(triangle)["products"] == 1
    assert pair_counts(triangle, device="cuda")["products"] == 0


@pytest.mark.parametrize(
    "formula",
    [
        summed(lambda a, b, *_: (a - b) ** 2),
        summed(lambda a, b, *_: a * b, lambda total: to.maximum(total, 0)),
        summed(lambda a, b, i, j, k: to.where(a > b, a * b, 0)),
    ],
    ids=["distance", "decision", "mixed_guard"],
)
def test_other_sums_stay_in_our_loops(formula):
    assert pair_counts(formula)["products"] == 0


def attention(extent, extra=0):
    def attend(q, k, v):
        n, d = k.shape
        score = lambda i, j: to.tanh(to.sum(d, lambda c: q[i, c] * k[j, c]))
        top = lambda i: to.amax(extent(i, n), lambda j: score(i, j))
        weight = lambda i, j: to.exp(score(i, j) - top(i))
        total = lambda i: to.sum(extent(i, n), lambda j: weight(i, j))
        if extra:
            total = lambda i, plain=total: plain(i) + extra
        return lambda i, c: to.sum(extent(i, n), lambda j: weight(i, j) * v[j, c]) / total(i)

    return attend


def attention_counts(n, extent=lambda i, n: n, extra=0, **options):
    return counts(attention(extent, extra), HEAD, [(n, 2)] * 3, tile_rows=2, n=n, d=2, **options)


@on_both
@pytest.mark.parametrize("backward", [False, True])
def test_attention_takes_memory_linear_in_its_length(backward, device):
    short, long = (attention_counts(n, device=device, backward=backward) for n in (10, 40))
    assert long["multiplied"] == (6 if backward else 2) * 40 * 40 * 2
    assert long["allocated"] <= 4 * short["allocated"]


def test_a_softmax_of_a_product_computes_each_function_once():
    tanh, exp, pairs = 26, 16, 40 * 42 // 2
    found = attention_counts(40, lambda i, n: i + 1)
    assert found["instructions"] < (tanh + 2 * exp) * pairs


def test_a_triangle_halves_the_products():
    causal = attention_counts(40, lambda i, n: i + 1, backward=True)
    assert causal["multiplied"] < 0.55 * attention_counts(40, backward=True)["multiplied"]


@pytest.mark.parametrize("is_added", [False, True])
@pytest.mark.parametrize("backward", [False, True])
def test_so_does_a_mask_of_minus_infinity(is_added, backward):
    def masked(q, k, v):
        n, d = k.shape
        dot = lambda i, j: to.sum(d, lambda c: q[i, c] * k[j, c])
        mask = lambda i, j, value: to.where(j <= i, value, -math.inf)
        added = lambda i, j: dot(i, j) + mask(i, j, 0)
        score = to.stage((n, n), added if is_added else lambda i, j: mask(i, j, dot(i, j)))
        top = to.stage(n, lambda i: to.amax(n, lambda j: score[i, j]))
        total = to.stage(n, lambda i: to.sum(n, lambda j: to.exp(score[i, j] - top[i])))
        share = to.stage((n, n), lambda i, j: to.exp(score[i, j] - top[i]) / total[i])
        return lambda i, c: to.sum(n, lambda j: share[i, j] * v[j, c])

    found = counts(masked, HEAD, [(40, 2)] * 3, tile_rows=2, n=40, d=2, backward=backward)
    assert 0 < found["multiplied"] < 0.55 * (5 if backward else 2) * 40 * 40 * 2


def test_a_maximum_that_does_not_cancel_decides():
    assert attention_counts(6, extra=1)["multiplied"] == 6 * 6 * 2


def test_a_total_over_many_tiles_is_added_up_in_runs():
    def loss(x, w):
        logit = lambda i, j: to.sum(x.shape[1], lambda k: x[i, k] * w[j, k])
        return to.sum((x.shape[0], w.shape[0]), lambda i, j: to.sin(logit(i, j)))

    def allocated(m):
        inputs = [(m, 2), (3, 2)]
        shapes = "[m, d], [n, d] -> []"
        return counts(loss, shapes, inputs, backward=True, tile_rows=1, m=m, n=3, d=2)["allocated"]

    assert allocated(128) == allocated(2)
    assert allocated(300) == allocated(2) + 2 * 3 * 2


def test_threads_take_whole_tiles_unless_those_add_to_one_total():
    op = lib.formula(HEAD)(attention(lambda i, n: n))
    assert "SpreadTiles" in op.source()
    assert "SpreadTiles" not in op.source(backward=True)


def test_half_precision_is_widened_only_for_a_result_that_is_no_output():
    def source(after):
        return lib.formula(PAIR)(summed(lambda a, b, *_: a * b, after)).source(dtype=torch.bfloat16)

    assert "{out_, TORCH_OPS_BFLOAT16" in source(lambda total: total)
    assert "{a_wide_, TORCH_OPS_FLOAT32" in source(to.tanh)


def test_the_printed_formula_lists_its_products():
    op = lib.formula("[..., k], [n, k] -> [..., n]", name="linear")(
        lambda x, w: lambda j: to.sum(x.shape[0], lambda k: x[k] * w[j, k])
    )
    assert "matrix product, when large: product from x and w, [batch0] by [n] over [k]" in str(op)
    assert "grad_w from grad_out and x, [n] by [k] over [batch0]" in str(op)


@pytest.mark.parametrize(
    ("result", "cancels"),
    [
        (lambda x, top, total: to.log(total) + top - x[0], True),
        (lambda x, top, total: to.where(x[1] > 0, to.exp(x[0] - top) / total, 0), True),
        (lambda x, top, total: to.exp(to.where(x[1] > 0, x[0] - top, -math.inf)) / total, True),
        (lambda x, top, total: to.log(total) + 0.5 * top, False),
        (lambda x, top, total: to.exp(x[0] - top) / (total + 1e-6), False),
        (lambda x, top, total: to.exp(to.where(x[1] > 0, x[0] - top, 0)) / total, False),
        (
            lambda x, top, total: to.log(total) + to.stage(2, lambda i: top, "zeros")[x[1].long()],
            False,
        ),
        (lambda x, top, total: to.log(total) + to.stage(9, lambda i: top)[abs(x[1]).long()], True),
    ],
)
def test_only_a_maximum_that_cancels_loses_its_gradient(result, cancels):
    def example(x):
        top = to.amax(x.shape, lambda k: x[k])
        return result(x, top, to.sum(x.shape, lambda k: to.exp(x[k] - top)))

    assert ("shift(" in str(lib.formula("[n] -> []")(example))) == cancels
