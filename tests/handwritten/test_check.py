import pytest
import torch

import torch_ops as to

lib = to.Library(
    "checked",
    code="""
    using torch_ops::View;

    template <class T>
    void product(View<const T, 2> x, View<const T, 2> y, bool ignores_strides, View<T, 2> z) {
      for (int64_t i = 0; i < x.size(0); ++i) {
        for (int64_t j = 0; j < x.size(1); ++j) {
          z(i, j) = x(i, j) * (ignores_strides ? y.data()[i * y.size(1) + j] : y(i, j));
        }
      }
    }

    void clip(View<float, 1> x) {
      for (int64_t i = 0; i < x.size(0); ++i) x(i) = x(i) > 0 ? x(i) : 0;
    }
    """,
)


def define_product(backward):
    @lib.kernel("[m, n], [m, n] -> [m, n]", strided=True)
    def product(x, y, ignores_strides: bool = False): ...

    product.register_backward(backward)
    return product


def right(x, y, grad_out):
    return grad_out * y, grad_out * x


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (100, 70)])
def test_a_right_operator_passes_and_its_arguments_are_unchanged(shape):
    x, y = torch.randn(shape, requires_grad=True), torch.randn(shape) * 1000
    before = y.clone()
    to.check(define_product(right), x, y=y)
    assert x.grad is None
    assert torch.equal(y, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("factor", [0, -1, 1.001, torch.nan])
def test_a_planted_wrong_gradient_is_named(dtype, factor):
    product = define_product(lambda x, y, grad_out: (grad_out * y, grad_out * x * factor))
    with pytest.raises(RuntimeError, match=r"checked::product.*gradient of 'y' is wrong at \["):
        to.check(product, *torch.randn(2, 3, 4, dtype=dtype))


def test_one_wrong_element_among_thousands_is_found():
    def backward(x, y, grad_out):
        grad_x = grad_out * y
        grad_x[31, 17] += 50
        return grad_x, grad_out * x

    with pytest.raises(RuntimeError, match="gradient of 'x' is wrong"):
        to.check(define_product(backward), *torch.randn(2, 100, 70))


def test_a_planted_assumption_about_strides_is_named():
    with pytest.raises(RuntimeError, match="changes when 'y' is transposed"):
        to.check(define_product(right), *torch.randn(2, 3, 4), ignores_strides=True)


def test_a_backward_that_assumes_dense_gradients_is_named():
    def backward(x, y, grad_out):
        return right(x, y, grad_out.as_strided(x.shape, (x.shape[1], 1)))

    with pytest.raises(RuntimeError, match="changes when 'grad_out' is transposed"):
        to.check(define_product(backward), *torch.randn(2, 3, 4))


def test_a_fake_that_disagrees_with_the_kernel_fails_opcheck():
    product = define_product(right)
    product.register_fake(lambda x, y, ignores_strides=False: x.new_empty(1))
    with pytest.raises(RuntimeError, match="opcheck"):
        to.check(product, *torch.randn(2, 3, 4))


def test_kinks_and_mutation_are_no_false_alarm():
    @lib.kernel("[...] -> ", mutates=["x"], dtypes=[torch.float32])
    def clip(x): ...

    x = torch.tensor([-1.0, 0.0, 1e-4, 2.0])
    to.check(clip, x)
    clip.register_backward(lambda out, grad_out: grad_out * (out > 0))
    to.check(clip, x)
    assert x[0] == -1


def test_a_formula_with_indices_passes():
    @lib.formula("[n], int64[m] -> [m]")
    def take(x, index):
        return lambda i: to.exp(x[index[i]])

    assert to.check(take, torch.randn(5), torch.tensor([4, 4, 0])) is None


def test_anything_but_an_operator_is_refused():
    with pytest.raises(TypeError, match="an operator"):
        to.check(torch.relu, torch.ones(1))


@pytest.mark.parametrize("frequency", [5, 30, 100, 1000])
def test_a_function_that_curves_fast_is_judged_by_shorter_steps(frequency):
    @lib.formula(dtypes=[torch.float32])
    def wave(x, k: float):
        return to.sin(k * x)

    x = torch.linspace(-2, 2, 33)
    to.check(wave, x, frequency)
    wave.register_backward(lambda x, k, grad_out: 1.2 * grad_out * k * torch.cos(k * x))
    with pytest.raises(RuntimeError, match="gradient of 'x' is wrong"):
        to.check(wave, x, frequency)


def test_the_edge_of_a_domain_is_no_false_alarm():
    code = """
    #include <math.h>
    void logarithm(torch_ops::View<const float, 1> x, bool checks, torch_ops::View<float, 1> y) {
      for (int64_t i = 0; i < x.size(0); ++i) {
        TORCH_OPS_CHECK(!checks || x(i) > 0);
        y(i) = logf(x(i));
      }
    }
    """

    @to.Library("domains", code=code).kernel("[n] -> [n]", dtypes=[torch.float32])
    def logarithm(x, checks: bool): ...

    logarithm.register_backward(lambda x, grad_out: grad_out / x)
    assert to.check(logarithm, torch.tensor([0.001, 0.5, 1]), True) is None
    assert to.check(logarithm, torch.tensor([-1.0, 2]), False) is None
