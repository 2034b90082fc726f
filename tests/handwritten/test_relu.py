import pytest
import torch

import torch_ops as to

lib = to.Library(
    "activations",
    sources=["sources/relu.cpp", "sources/relu_twin.cpp", "sources/relu.cu"],
    extra_cuda_cflags=["--extended-lambda"],
)
FLOATS = [torch.float32, torch.float64]


@lib.kernel("[...], [...] -> [...]", function="mask_gradient")
def backward_from_x(x, grad_out): ...


@lib.kernel("[...], [...] -> [...]", function="mask_gradient")
def backward_from_out(out, grad_out): ...


backward_from_x.register_backward(lambda x, grad_out_: (None, backward_from_x(x, grad_out_)))
backward_from_out.register_backward(
    lambda out, grad_out_: (None, backward_from_out(out, grad_out_))
)


@lib.kernel("[...] -> [...]")
def relu(x): ...


@lib.kernel("[...] -> [...]", function="relu")
def relu_saving_out(x): ...


@lib.kernel("[...] -> [...]")
def relu_twin(x): ...


@lib.kernel("[...], [...] -> ", mutates=["y"], function="relu")
def relu_into(x, y): ...


relu.register_backward(backward_from_x)
relu_saving_out.register_backward(backward_from_out)
relu_twin.register_backward(backward_from_x)
relu_into.register_backward(lambda x, grad_out: (backward_from_x(x, grad_out), None))


def relu_into_new_tensor(x):
    y = torch.empty_like(x)
    relu_into(x, y)
    return y


def value_and_two_gradients(function, x):
    y = function(x)
    (first,) = torch.autograd.grad((y * y * x).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad((first * first).sum(), x)
    return y, first, second


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("variant", [relu, relu_saving_out, relu_twin, relu_into_new_tensor])
def test_value_and_two_gradients_equal_pytorchs_exactly(variant, dtype, device):
    x = torch.randn(4, 8, dtype=dtype, requires_grad=True)
    torch.testing.assert_close(
        value_and_two_gradients(variant, x), value_and_two_gradients(torch.relu, x), rtol=0, atol=0
    )


@pytest.mark.parametrize("variant", [relu, relu_saving_out, relu_twin, relu_into_new_tensor])
def test_value_and_gradient_are_the_same_compiled(variant, prepare, device):
    x, seed = torch.randn(4, 8, requires_grad=True), torch.randn(4, 8)
    y = prepare(variant)(x)
    assert torch.equal(y, x.relu())
    assert torch.equal(torch.autograd.grad(y, x, seed)[0], seed * (x > 0))


def test_only_what_the_backward_names_is_saved():
    x = torch.randn(4, 8, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()), id):
        y = relu_saving_out(x)
        relu(x)
    assert saved == [y.data_ptr(), x.data_ptr()]


def test_a_strided_tensor_gets_the_write(device):
    x, y = torch.randn(4, 8), torch.ones(8, 4)
    relu_into(x, y.t())
    assert torch.equal(y.t(), x.relu())


def test_int32_error_names_the_kernel_the_dtype_and_the_file(device):
    with pytest.raises(RuntimeError) as error:
        relu_twin(torch.ones(4, 8, dtype=torch.int32))
    file = "relu.cu" if device.type == "cuda" else "relu_twin.cpp"
    assert all(word in str(error.value) for word in ("::relu_twin", "int32", file))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_a_complex_conjugate_loads_from_a_second_library(dtype, prepare):
    second = to.Library(
        "conjugates",
        code="""
        template <class T>
        void conjugate(torch_ops::View<const T, 1> z, torch_ops::View<T, 1> out) {
          for (int64_t i = 0; i < z.size(0); ++i) torch_ops::atomic_add(&out(i), std::conj(z(i)));
        }""",
    )

    @second.kernel("[...] -> [...]", dtypes=[torch.complex64, torch.complex128])
    def conjugate(z): ...

    conjugate.register_backward(lambda grad_out: conjugate(grad_out))
    z = torch.randn(4, 8, dtype=dtype)
    assert torch.equal(relu(z.real), z.real.relu())
    assert torch.equal(prepare(conjugate)(z), z.conj().resolve_conj())
    assert torch.equal(conjugate(z.conj()), z)
    to.check(conjugate, z)
