import pytest
import torch

import torch_ops as to

lib = to.Library(
    "arguments",
    sources=["sources/arithmetic.cpp"],
    code="""
    #include <torch_ops/kernel.h>
    using torch_ops::View;

    void describe(View<const float, 2> x, View<int64_t, 1> out) {
      const int64_t facts[] = {reinterpret_cast<int64_t>(x.data()), x.size(0), x.size(-1),
                               x.stride(0), x.stride(1), x.numel()};
      for (int k = 0; k < 6; ++k) out(k) = facts[k];
    }

    template <class T>
    void histogram(View<const int64_t, 1> bins, View<const T, 0> weight, int64_t n,
                   View<T, 1> out) {
      torch_ops::parallel_for(0, bins.size(0), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) torch_ops::atomic_add(out(bins(i)), weight());
      });
    }

    void measure(std::string_view text, torch_ops::Span<const int64_t> items,
                 View<int64_t, 1> out) {
      out(0) = text.size();
      out(1) = text == "é*/";
      for (const int64_t item : items) out(2) += item;
    }

    template <class T, class U>
    void convert(View<const T, 1> x, View<const U, 0>, View<U, 1> out) {
      for (int64_t i = 0; i < x.size(0); ++i) out(i) = x(i);
    }

    void visit(int64_t n, int64_t grain, View<int32_t, 2> visits) {
      torch_ops::parallel_for(0, n, grain, [&](int64_t begin, int64_t end) {
        torch_ops::parallel_for(0, 3, [&](int64_t first, int64_t last) {
          for (int64_t i = begin; i < end; ++i) {
            for (int64_t j = first; j < last; ++j) visits(i, j) += 1;
          }
        });
      });
    }

    namespace inner {
    void cube(View<const double, 1> x, View<double, 1> y, View<double, 1> slope) {
      for (int64_t i = 0; i < x.size(0); ++i) {
        y(i) = x(i) * x(i) * x(i);
        slope(i) = 3 * x(i) * x(i);
      }
    }
    }
    """,
)


@lib.kernel("[..., n], [n], [n] -> [..., n]")
def weigh(x, weight, bias=None): ...


@lib.kernel("[..., n], [n], [..., n] -> [..., n], [..., n], [n]")
def weigh_backward(x, weight, grad_out): ...


weigh.register_backward(weigh_backward)


def test_the_batch_arrives_as_one_dense_axis_without_a_copy():
    @lib.kernel("[..., n] -> int64[6]")
    def describe(x): ...

    x = torch.ones(2, 3, 5)
    assert describe(x).tolist() == [x.data_ptr(), 6, 5, 5, 1, 30]
    assert describe(x[0, 0]).tolist()[1:3] == [1, 5]
    assert describe(x.transpose(1, 2)).tolist()[1:] == [10, 3, 3, 1, 30]


def test_a_strided_kernel_sees_the_tensor_as_it_lies():
    @lib.kernel("[m, n] -> int64[6]", strided=True, function="describe")
    def describe_strided(x): ...

    x = torch.ones(4, 6).t()[::2]
    assert describe_strided(x).tolist() == [x.data_ptr(), 3, 4, 2, 6, 12]


def test_an_optional_tensor_may_be_given_or_not():
    x, weight, bias = torch.randn(2, 3, 4), torch.randn(4), torch.randn(4)
    torch.testing.assert_close(weigh(x, weight), x * weight)
    torch.testing.assert_close(weigh(x, weight, bias=bias), x * weight + bias)


@pytest.mark.parametrize("count", [2, 3])
def test_gradients_are_summed_over_the_batch(count):
    shapes = [(2, 3, 4), (4,), (4,)][:count]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(weigh, inputs)


@pytest.mark.parametrize(
    ("dtype", "count"), [(torch.float32, 200_000), (torch.int64, 200_000), (torch.float16, 2000)]
)
def test_atomic_add_loses_no_update_to_zeroed_outputs(dtype, count):
    @lib.kernel("int64[m], [] -> [n]", dtypes=[dtype])
    def histogram(bins, weight, n: int): ...

    counts = histogram(torch.arange(count) % 2, torch.ones((), dtype=dtype), 3)
    assert counts.tolist() == [count // 2, count // 2, 0]


def test_deterministic_mode_refuses_atomic_sums_of_reals(request):
    def define(**options):
        @lib.kernel("int64[m], [] -> [n]", dtypes=[torch.float32, torch.int64], **options)
        def histogram(bins, weight, n: int): ...

        return histogram

    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    bins = torch.tensor([0, 0])
    with pytest.raises(RuntimeError, match="histogram does not have a deterministic"):
        define()(bins, torch.tensor(0.5), 1)
    assert define()(bins, torch.tensor(3), 1).item() == 6
    assert define(deterministic=True)(bins, torch.tensor(0.5), 1).item() == 1


def test_strings_and_integer_lists_arrive_whole():
    @lib.kernel(" -> int64[3]")
    def measure(text: str = "é*/", items: list[int] = (2**40, -1)): ...

    assert measure().tolist() == [4, 1, 2**40 - 1]
    assert measure("", []).tolist() == [0, 0, 0]


@pytest.mark.parametrize("short", [torch.float16, torch.bfloat16])
def test_short_floats_convert_as_pytorchs_do(short):
    @lib.kernel("T[n], U[] -> U[n]", dtypes=[torch.float32, short])
    def convert(x, like): ...

    every = torch.arange(-(2**15), 2**15).short().view(short)
    wide = convert(every, torch.tensor(0.0))
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(wide, every.float(), **exact)

    ties = wide[:-1] / 2 + wide[1:] / 2
    random = torch.randint(-(2**31), 2**31, (100_000,)).int().view(torch.float32)
    x = torch.cat([wide, ties, ties.nextafter(wide[1:]), random, torch.tensor([65519.0, 65520.0])])
    narrow = convert(x, torch.zeros((), dtype=short))
    torch.testing.assert_close(narrow, x.to(short), **exact)
    assert torch.equal(narrow.signbit()[~x.isnan()], x.signbit()[~x.isnan()])


@pytest.mark.parametrize(("n", "grain"), [(0, 1), (1, 1), (1001, 1), (1001, 0), (1001, 5000)])
def test_nested_parallel_loops_visit_each_index_once(n, grain):
    @lib.kernel(" -> int32[n, 3]")
    def visit(n: int, grain: int): ...

    assert torch.equal(visit(n, grain), torch.ones(n, 3, dtype=torch.int32))


def test_a_saved_output_is_hidden_and_reaches_a_formula_backward():
    @lib.kernel("[...] -> [...], saved[...]", dtypes=[torch.float64], function="inner::cube")
    def cube(x): ...

    @lib.formula
    def cube_backward(out1, grad_out):
        return out1 * grad_out

    cube.register_backward(cube_backward)
    x = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    y = cube(x)
    assert y.tolist() == [1, 8]
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 12]


def test_a_formula_backward_gives_every_higher_order():
    @lib.kernel("[...] -> [...]")
    def square(x): ...

    @lib.formula
    def square_slope(x, grad_out):
        return 2 * x * grad_out

    square.register_backward(square_slope)
    x = torch.tensor(2.0, requires_grad=True)
    derivative, values = square(square(x)), []
    for _ in range(3):
        (derivative,) = torch.autograd.grad(derivative, x, create_graph=True)
        values.append(derivative.item())
    assert values == [32, 48, 48]
