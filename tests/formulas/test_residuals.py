"""What a forward saves for its gradient is a cache: with or without it, the numbers agree."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_ops as to
from tests.common import assert_close_with_gradients

lib = to.Library("residuals")


@lib.formula("[..., n], [..., n] -> [..., n]")
def softmax(x, bias):
    (n,) = x.shape
    top = to.detach(to.amax(n, lambda k: x[k] + bias[k]))
    total = to.sum(n, lambda k: to.exp(x[k] + bias[k] - top))
    return lambda i: to.exp(x[i] + bias[i] - top) / total


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def saved_bytes(function, *inputs):
    """Of what is saved beside the inputs."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*inputs)
    return sum(x.nbytes for x in saved if not any(x is y for y in inputs))


def test_a_softmax_saves_two_numbers_for_each_row(device):
    assert saved_bytes(softmax, doubles(5, 19), doubles(19)) == 2 * 5 * 8


def test_a_sum_that_is_cheap_to_repeat_is_not_saved():
    @lib.formula("[..., n] -> [..., n]")
    def normalized(x):
        return lambda i: x[i] * to.rsqrt(to.sum(x.shape, lambda k: x[k] ** 2))

    assert saved_bytes(normalized, doubles(5, 19)) == 0


def test_a_hidden_layer_is_saved_unless_it_would_dwarf_the_tensors():
    @lib.formula("[..., d], [h, d] -> [...]")
    def network(x, w):
        return to.sum(w.shape[0], lambda j: to.tanh(to.sum(x.shape, lambda k: x[k] * w[j, k])))

    assert saved_bytes(network, doubles(20, 6), doubles(30, 6)) == 20 * 30 * 8
    x, w = doubles(200, 6), doubles(300, 6)
    assert saved_bytes(network, x, w) == 0
    assert_close_with_gradients(network(x, w), (x @ w.T).tanh().sum(-1), [x, w])


def test_a_loop_saves_a_state_for_about_every_root_of_its_steps(device):
    @lib.formula("[t, c] -> [c]")
    def last(x):
        y = to.recurrence(x.shape, lambda y, t, c: to.sin(y[t - 1, c] + x[t, c]), boundary=0)
        return lambda c: y[x.shape[0] - 1, c]

    assert saved_bytes(last, doubles(400, 3)) == 20 * 3 * 8
    assert "keeps checkpoints_of_" in str(last) and "every step" not in str(last)


def test_higher_derivatives_do_not_take_residuals_for_constants(device):
    assert torch.autograd.gradgradcheck(softmax, (doubles(2, 5), doubles(5)))


def test_a_gradient_whose_batch_is_laid_out_otherwise(device):
    x, bias = doubles(3, 3, 19), doubles(19)
    for seed in (doubles(3, 3, 19).transpose(0, 1), doubles(3, 1, 19).expand(3, 3, 19)):
        results = softmax(x, bias), (x + bias).softmax(-1)
        assert_close(*(torch.autograd.grad(y, [x, bias], seed) for y in results))


@pytest.mark.parametrize("pack", [torch.clone, torch.Tensor.double])
def test_hooks_may_copy_or_convert_what_is_saved(pack, device):
    x, bias = doubles(5, 19), doubles(19)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
        got = softmax(x, bias)
    assert_close_with_gradients(got, (x + bias).softmax(-1), [x, bias])


def test_a_second_backward_and_checkpointing(device):
    x, bias = doubles(5, 19), doubles(19)
    got = checkpoint(softmax, x, bias, use_reentrant=False)
    torch.autograd.grad(got, [x, bias], torch.ones_like(got), retain_graph=True)
    assert_close_with_gradients(got, (x + bias).softmax(-1), [x, bias])
