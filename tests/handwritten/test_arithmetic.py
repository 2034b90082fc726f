"""The same operators as our own kernels and as foreign ones, prebuilt and from source."""

import functools
from pathlib import Path

import pytest
import torch

import torch_ops as to

SOURCES = Path(__file__).parent / "sources"
each_float = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.fixture(scope="module")
def prebuilt(tmp_path_factory, compile_library):
    @functools.cache
    def build(source):
        output = tmp_path_factory.mktemp("foreign") / "kernels.so"
        return compile_library(source, output, "-D_GLIBCXX_USE_CXX11_ABI=0")

    return build


@pytest.fixture(params=["kernel", "foreign_source", "foreign_prebuilt"])
def define(request, device, prebuilt):
    sources = [SOURCES / "arithmetic.cpp", SOURCES / "arithmetic.cu"]
    lib = to.Library(
        f"arithmetic_{request.param}",
        sources=sources if request.param == "kernel" else [],
        extra_cuda_cflags=["--extended-lambda"],
    )
    if request.param == "kernel":
        return lib.kernel
    file = SOURCES / ("foreign.cu" if device.type == "cuda" else "foreign.cc")
    if request.param == "foreign_prebuilt":
        file = prebuilt(file)

    def foreign(shapes):
        def decorate(stub):
            symbol = stub.__name__.title().replace("_", "")
            return lib.foreign(f"{file}:{symbol}", shapes)(stub)

        return decorate

    return foreign


@each_float
@pytest.mark.parametrize("backward", ["python", "native"])
def test_squaring_twice(define, prepare, backward, dtype):
    @define("[...] -> [...]")
    def square(x): ...

    @define("[...], [...] -> [...]")
    def square_backward(x, grad_out): ...

    square.register_backward(
        square_backward if backward == "native" else lambda x, grad_out: 2 * x * grad_out
    )
    x = torch.tensor([1, 4, 9], dtype=dtype, requires_grad=True)
    prepare(lambda x: square(square(x)))(x).sum().backward()
    assert x.grad.tolist() == [4, 256, 2916]


@each_float
def test_three_outputs(define, prepare, dtype):
    @define("[...], [...] -> [...], [...], [...]")
    def add_mul_div(x, y): ...

    @define("[...], [...], [...], [...], [...] -> [...], [...]")
    def add_mul_div_backward(x, y, grad_out0, grad_out1, grad_out2): ...

    add_mul_div.register_backward(add_mul_div_backward)

    @prepare
    def combine(x, y):
        total, product, quotient = add_mul_div(x, y)
        return (total + product) * quotient

    x = torch.tensor([1, 4, 9], dtype=dtype, requires_grad=True)
    y = torch.ones(3, dtype=dtype, requires_grad=True)
    combine(x, y).sum().backward()
    assert x.grad.tolist() == [5, 17, 37]
    assert y.grad.tolist() == [-1, -16, -81]

    unused_outputs = torch.autograd.grad(add_mul_div(x, y[:1])[1].sum(), y)
    assert unused_outputs[0].tolist() == [14, 0, 0]


@each_float
def test_reordering_by_int64(define, prepare, dtype):
    @define("[n], int64[m] -> [m]")
    def reorder(x, order): ...

    reorder = prepare(reorder)
    x = torch.tensor([1, 4, 9, 16, 25], dtype=dtype)
    for order in (torch.int64, torch.int32):
        assert reorder(x, torch.tensor([3, 2, 0, 1, 4], dtype=order)).tolist() == [16, 9, 1, 4, 25]


@each_float
def test_a_square_times_float16_is_float16(define, prepare, dtype):
    @define("[...], float16[...] -> float16[...]")
    def square_times(x, y): ...

    x, y = torch.tensor([1, 2, 3], dtype=dtype), torch.tensor([2, 0.5, 3]).half()
    result = prepare(square_times)(x, y)
    assert result.dtype == torch.float16
    assert result.tolist() == [2, 2, 27]


@each_float
def test_attributes_given_and_left_at_their_defaults(define, prepare, dtype):
    @define("[...], [...] -> [...]")
    def scaled_add(
        x,
        y,
        scale: float = 0.7,
        factors: list[float] = (0.5, 4.0),
        offset: int = 4,
        shifted: bool = True,
    ): ...

    scaled_add = prepare(scaled_add)
    x, y = torch.randn(2, 4, 5, dtype=dtype)
    # The foreign ABI's attributes have single precision.
    close = {"rtol": 1e-6, "atol": 1e-6}
    expected = x + y * 0.7 * 2 + 4
    torch.testing.assert_close(scaled_add(x, y), expected, **close)
    torch.testing.assert_close(scaled_add(x, y, 0.7, [2.0], 4, True), expected, **close)
    torch.testing.assert_close(scaled_add(x, y, 3, [], shifted=False), x + y * 3, **close)
    torch.testing.assert_close(scaled_add(x, y, offset=-1), expected - 5, **close)


@pytest.mark.parametrize("define", ["foreign_source", "foreign_prebuilt"], indirect=True)
@pytest.mark.parametrize("shapes", ["[...], [...] -> [...]", None])
def test_a_foreign_addition_follows_changes_of_size_and_rank(define, prepare, shapes):
    @define(shapes)
    def add(x, y): ...

    prepared = prepare(add)
    for dtype, sizes in [
        (torch.float32, [(3,), (4, 5), (2, 0), (2, 3, 70), (3,)]),
        (torch.float64, [(4, 5), ()]),
    ]:
        for shape in sizes:
            x, y = torch.randn(2, *shape, dtype=dtype)
            assert torch.equal(prepared(x, y), x + y)
    x = torch.randn(5, 5)
    assert torch.equal(add(x.t(), x), x.t() + x)
    with pytest.raises(RuntimeError, match="do not broadcast" if shapes else "the shapes differ"):
        add(torch.ones(2), torch.ones(3))
