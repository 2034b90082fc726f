"""Kernels that take lists of tensors, as a fused optimiser does."""

import pytest
import torch
from torch import Tensor

import torch_ops as to

lib = to.Library(
    "lists",
    code="""
    #include <vector>
    using torch_ops::View;
    template <class T, int Rank = 1>
    using Views = const std::vector<View<T, Rank>>&;

    template <class T>
    void sgd(Views<T> weights, Views<const T> gradients, View<const T, 0> rate,
             std::optional<View<int64_t, 0>> calls) {
      for (size_t k = 0; k < weights.size(); ++k) {
        for (int64_t i = 0; i < weights[k].size(0); ++i) weights[k](i) -= rate() * gradients[k](i);
      }
      if (calls) ++(*calls)();
    }

    template <class T>
    void dots(Views<const T, 2> a, Views<const T, 2> b, Views<T> out) {
      for (size_t k = 0; k < a.size(); ++k) {
        for (int64_t row = 0; row < a[k].size(0); ++row) {
          for (int64_t i = 0; i < a[k].size(1); ++i) out[k](row) += a[k](row, i) * b[k](row, i);
        }
      }
    }

    template <class T>
    void dots_backward(Views<const T, 2> a, Views<const T, 2> b, Views<const T> seed,
                       Views<T, 2> of_a, Views<T, 2> of_b) {
      for (size_t k = 0; k < a.size(); ++k) {
        for (int64_t row = 0; row < a[k].size(0); ++row) {
          for (int64_t i = 0; i < a[k].size(1); ++i) {
            of_a[k](row, i) = seed[k](row) * b[k](row, i);
            of_b[k](row, i) = seed[k](row) * a[k](row, i);
          }
        }
      }
    }

    void shared_dots(Views<const double> a, View<const double, 1> b, Views<double, 0> out) {
      for (size_t k = 0; k < a.size(); ++k) {
        for (int64_t i = 0; i < b.size(0); ++i) out[k]() += a[k](i) * b(i);
      }
    }

    void shared_dots_backward(Views<const double> a, View<const double, 1> b,
                              Views<const double, 0> seed, Views<double> of_a, Views<double> of_b) {
      for (size_t k = 0; k < a.size(); ++k) {
        for (int64_t i = 0; i < b.size(0); ++i) {
          of_a[k](i) = seed[k]() * b(i);
          of_b[k](i) = seed[k]() * a[k](i);
        }
      }
    }
    """,
)


@lib.kernel("[...], [...], [], int64[] -> ", mutates=["weights", "calls"])
def sgd(weights: list[Tensor], gradients: list[Tensor], rate, calls=None): ...


@lib.kernel("[..., n], [..., n] -> [...]")
def dots(a: list[Tensor], b: list[Tensor]): ...


@lib.kernel("[..., n], [..., n], [...] -> [..., n], [..., n]")
def dots_backward(a: list[Tensor], b: list[Tensor], grad_out: list[Tensor]): ...


dots.register_backward(dots_backward)


def randoms(*shapes, **options):
    return [torch.randn(shape, dtype=torch.float64, **options) for shape in shapes]


def test_one_call_updates_tensors_of_any_shape_and_layout(prepare):
    weights = randoms((3,), (), (0, 2), (4, 5), (6, 2))
    weights[3], weights[4] = weights[3].t(), weights[4][::2]
    gradients = randoms((3,), (), (0, 2), (5, 4), (2,))
    expected = [w - 0.5 * g for w, g in zip(weights, gradients)]
    versions, calls = [w._version for w in weights], torch.tensor(0)
    prepare(lambda *arguments: sgd(*arguments))(weights, gradients, 0.5, calls)
    torch.testing.assert_close(weights, expected)
    assert calls == 1
    assert all(w._version > old for w, old in zip(weights, versions) if w.numel())


def test_outputs_are_lists_and_have_gradients(prepare):
    a, b = randoms((2, 3), (5,), requires_grad=True), randoms((3,), (4, 5), requires_grad=True)
    results, expected = (
        prepare(lambda a, b: dots(a, b))(a, b),
        [(x * y).sum(-1) for x, y in zip(a, b)],
    )
    torch.testing.assert_close(results, expected)
    seeds = randoms((2,), (4,))
    torch.testing.assert_close(*(torch.autograd.grad(y, a + b, seeds) for y in (results, expected)))


def test_they_pass_the_checks_and_vmap():
    to.check(dots, randoms((2, 3), (5,)), randoms((3,), (4, 5)))
    to.check(sgd, randoms((2, 3), (5,)), randoms((3,), (5,)), 0.5)
    a, b = randoms((4, 3), (4, 5)), randoms((3,), (5,))
    torch.testing.assert_close(torch.vmap(lambda a: dots(a, b))(a), dots(a, b))
    with pytest.raises(RuntimeError, match="vmap must map over it too"):
        torch.vmap(lambda x: sgd([x, b[1]], b, 1.0) or x)(a[0])


def test_empty_lists_give_empty_lists():
    assert dots([], []) == []
    assert sgd([], [], 1.0) is None


def test_a_tensor_that_is_also_written_is_read_as_it_was():
    first, second = torch.ones(3, dtype=torch.float64), torch.full((3,), 5.0, dtype=torch.float64)
    sgd([first, second], [second, first], 1.0)
    assert (first[0], second[0]) == (-4, 4)


def test_slices_of_one_buffer_do_not_overlap():
    flat = torch.arange(4000.0, dtype=torch.float64)
    sgd(flat[:2000].split(2), flat[2000:].split(2), 1.0)
    assert flat[:2000].eq(-2000).all()
    matrix = torch.zeros(2, 3, dtype=torch.float64)
    sgd(matrix.unbind(1), [matrix.new_ones(2)] * 3, 1.0)
    assert matrix.eq(-1).all()


def test_a_shared_tensor_gets_the_gradients_of_all_positions():
    @lib.kernel("[n], [n] -> []", function="shared_dots")
    def weigh(a: list[Tensor], b): ...

    @lib.kernel("[n], [n], [] -> [n], [n]", function="shared_dots_backward")
    def weigh_backward(a: list[Tensor], b, grad_out: list[Tensor]): ...

    weigh.register_backward(weigh_backward)
    inputs = randoms((3,), (3,), (3,), requires_grad=True)
    assert torch.autograd.gradcheck(lambda b, *a: (*weigh(a, b),), inputs)


def test_bad_lists_raise_and_change_nothing():
    x, y = torch.ones(4, dtype=torch.float64), torch.ones(4, dtype=torch.float64)
    for weights, gradients, words in [
        ([x, y], [x], "'weights' has 2 tensors and 'gradients' has 1"),
        ([x, y], [x, y[:3].clone()], "at position 1 of the lists.*do not broadcast"),
        ([x, y.float()], [x, y.float()], "one call for each dtype"),
        ([x, x], [y, y], "written again"),
        ([x[:3], x[1:]], [y[:3], y[:3]], "partly overlaps"),
        ([x.view(2, 2)[:, 0], x[2:]], [y[:2], y[:2]], "partly overlaps"),
        ([x, y.clone().requires_grad_()], [y, y], "under torch.no_grad"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            sgd(weights, gradients, 1.0)
    assert x.eq(1).all() and y.eq(1).all()
    with pytest.raises(ValueError, match="'rate' is shared by all items"):

        @lib.kernel("[...], [...] -> ", mutates="weights")
        def decay(weights: list[Tensor], rate): ...
