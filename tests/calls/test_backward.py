"""Registered backwards, missing derivatives, and what a graph saves."""

import gc
import resource
import weakref
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad, grad
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("backward")


@lib.formula
def product(a, b):
    return a * b


def with_rule(backward):
    @lib.formula
    def ruled(a, b, shift: float = 0.0):
        return a * b + shift

    ruled.register_backward(backward)
    return ruled


@lib.formula
def product_backward(a, b, grad_out):
    return grad_out * b, grad_out * a


RULES = {
    "operator": product_backward,
    "python": lambda grad_out, b, *, a: (grad_out * b, grad_out * a),
}


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("rule", RULES)
def test_a_differentiable_backward_gives_higher_orders_and_is_summed(rule, device):
    op, inputs = with_rule(RULES[rule]), leaves((3, 1), (1, 4))
    assert torch.autograd.gradcheck(op, inputs)
    assert torch.autograd.gradgradcheck(op, inputs)


def test_a_backward_gets_what_it_names_and_may_return_none():
    a, b = torch.ones(2, requires_grad=True), torch.full([2], 3.0, requires_grad=True)
    op = with_rule(lambda out, shift, grad_out: (out * shift * grad_out.double(), None))
    op(a, b, 2.0).sum().backward()
    assert (a.grad.tolist(), a.grad.dtype, b.grad) == ([10, 10], torch.float32, None)


def test_an_unused_output_arrives_as_zeros():
    @lib.formula
    def pair(x):
        return x, x, x > 0

    pair.register_backward(lambda grad_out0, grad_out1: 2 * grad_out0 + 5 * grad_out1)
    x = torch.ones(1, requires_grad=True)
    assert grad(pair(x)[0], x)[0].item() == 2
    assert not pair(x)[2].requires_grad


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda grad_out: grad_out, "returned 1 gradients.*each of: a, b"),
        (lambda grad_out: (grad_out, grad_out[:1]), r"shape \[1\] for 'b', which has shape \[2\]"),
        (lambda grad_out: (grad_out.expand(3, 2), None), r"shape \[3, 2\] for 'a'"),
        (lambda grad_out: (1.0, None), "must return tensors, but returned a float"),
    ],
)
def test_a_wrong_gradient_names_the_input(backward, message):
    y = with_rule(backward)(*leaves(2, 2))
    with pytest.raises(RuntimeError, match=f"backward::ruled.*{message}"):
        y.sum().backward()


def test_an_exception_in_a_backward_keeps_its_type():
    y = with_rule(lambda grad_out: {}["lost"])(*leaves(2, 2))
    with pytest.raises(KeyError, match="lost"):
        y.sum().backward()


def test_a_parameter_that_matches_nothing_leaves_the_earlier_backward():
    op = with_rule(lambda grad_out: (7 * grad_out, None))
    with pytest.raises(ValueError, match="'g' matches nothing.*a, b, shift, out, grad_out"):
        op.register_backward(lambda g: g)
    with pytest.raises(TypeError, match="an operator or a function"):
        op.register_backward(None)
    a, b = leaves(1, 1)
    assert grad(op(a, b), a)[0].item() == 7


def test_a_recorded_graph_keeps_the_backward_that_it_had():
    a, b = leaves(1, 1)

    def record(slope):
        return with_rule(lambda grad_out: (slope * grad_out, None))(a, b)

    recorded = [record(slope) for slope in range(3)]
    assert [grad(y, a)[0].item() for y in recorded] == [0, 1, 2]


def test_forward_mode_after_register_backward_raises():
    a, b = leaves(2, 2)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="backward::ruled.*forward"):
        with_rule(product_backward)(forward_ad.make_dual(a, b), b) + a


def saved_by(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()), id):
        call()
    return saved


def test_only_what_the_gradient_reads_is_saved(device):
    a, b = torch.ones(3, requires_grad=True), torch.ones(3)
    assert saved_by(lambda: product(a, b)) == [b.data_ptr()]
    assert saved_by(lambda: with_rule(lambda a, grad_out: (a, None))(a, b)) == [a.data_ptr()]


def test_each_saved_tensor_is_unpacked_once(device):
    a, b = leaves(3, 3)
    unpacked = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: unpacked.append(x) or x):
        y = product(a, b)
    assert_close(grad(y, (a, b), torch.ones_like(y)), (b, a))
    assert len(unpacked) == 2


def test_pytorchs_usual_errors_for_saved_tensors(device):
    a, b = torch.ones(1, requires_grad=True), torch.ones(1)
    y = product(a, b)
    assert grad(y, a, retain_graph=True) == grad(y, a)
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        y.backward()
    y = product(a, b)
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    with torch.inference_mode():
        frozen = product(a, b)
    with pytest.raises(RuntimeError, match="Inference tensors cannot be saved"):
        product(a, frozen)


def test_a_saved_output_does_not_keep_itself_alive():
    y = with_rule(lambda out, grad_out: (out, None))(*leaves(3, 3))
    storage = weakref.ref(y.untyped_storage())
    del y
    gc.collect()
    assert storage() is None


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("runs_backward", [False, True])
@pytest.mark.parametrize("rule", [None, *RULES])
def test_memory_stays_flat(rule, runs_backward):
    op, (a, b) = with_rule(RULES[rule]) if rule else product, leaves(256, 256)

    def after(steps):
        for _ in range(steps):
            y = op(a, b)
            if runs_backward:
                y.backward(y)
        return resident_bytes()

    warm = after(100)
    assert after(10_000) - warm < 500_000


def test_a_long_chain_is_freed_without_recursion():
    x = torch.ones(1, requires_grad=True)
    y, one = x, torch.ones(1, requires_grad=True)
    for _ in range(100_000):
        y = product(y, one)
    assert grad(y, x, retain_graph=True)[0].item() == 1
    del y
