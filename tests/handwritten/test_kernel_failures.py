import pytest
import torch

import torch_ops as to

lib = to.Library(
    "failures",
    sources=["sources/arithmetic.cpp"],
    code="""
    #include <stdexcept>
    #include <string>
    #include <vector>
    #include <torch_ops/kernel.h>

    void misbehave(std::string_view how, int64_t i) {
      if (how == "exception") throw std::logic_error("an exception");
      if (how == "text") throw "some text";
      if (how == "number") throw 42;
      if (how == "bytes") throw std::runtime_error("not \\xff UTF-8");
      TORCH_OPS_CHECK(how != "bare");
      TORCH_OPS_CHECK(how != "long", std::string(100000, 'a'), "b");
      TORCH_OPS_CHECK(how != "check", "100%s at ", i * 0 - 1, ' ', 0.5, ' ', std::vector{1, 2});
    }

    void fail(std::string_view how, bool parallel, torch_ops::View<float, 1> out) {
      if (!parallel) misbehave(how, 0);
      torch_ops::parallel_for(0, out.size(0), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) misbehave(how, out(i) = i);
      });
    }
    """,
)


@lib.kernel(" -> float32[1000]")
def fail(how: str, parallel: bool): ...


@pytest.fixture
def square():
    @lib.kernel("[...] -> [...]")
    def square(x): ...

    return square


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("exception", "an exception"),
        ("text", "some text"),
        ("number", "not a std::exception"),
        ("bytes", "not .+ UTF-8"),
        ("bare", 'expected how != "bare"'),
        ("long", "aaaa"),
        ("check", r"100%s at -1 0\.5 \[1, 2\]"),
    ],
)
def test_any_throw_is_one_exception_and_the_next_call_works(how, message, parallel):
    with pytest.raises(RuntimeError, match=f"failures::fail.*{message}"):
        fail(how, parallel)
    assert torch.equal(fail("not at all", parallel), torch.arange(1000.0))


def test_debug_builds_check_every_index(run_python):
    program = """
import torch, torch_ops as to
code = '''void peek(torch_ops::View<const float, 2> x, int64_t j, torch_ops::View<float, 0> y) {
  y() = x(0, j);
}'''
@to.Library("debugged", code=code).kernel("[m, n] -> []")
def peek(x, j: int): ...
print(peek(torch.ones(2, 3), 2).item())
try:
    peek(torch.ones(2, 3), 3)
except IndexError as error:
    print(error)
"""
    output = run_python(program, TORCH_OPS_DEBUG="1")
    assert output.startswith("1.0\n")
    assert "index 3 is out of range for axis 1 of x, which has size 3" in output


@pytest.mark.parametrize(
    "backward",
    [lambda grad_out: (grad_out, grad_out), lambda grad_out: grad_out[:2]],
    ids=["count", "shape"],
)
def test_a_backward_with_the_wrong_results_names_the_input(square, backward):
    square.register_backward(backward)
    with pytest.raises(RuntimeError, match=r"failures::square.*\bx\b"):
        square(torch.ones(3, requires_grad=True)).sum().backward()


def test_a_backward_parameter_that_matches_nothing_is_refused(square):
    with pytest.raises((TypeError, ValueError), match="gradient"):
        square.register_backward(lambda x, gradient: x)


def test_missing_derivatives_raise_even_beside_differentiable_terms(square):
    @lib.kernel("[...], [...] -> [...]")
    def square_backward(x, grad_out): ...

    @lib.kernel("[...] -> [...]", function="square")
    def no_backward(x): ...

    x = torch.ones(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="failures::no_backward"):
        (no_backward(x) + x).sum().backward()
    square.register_backward(square_backward)
    (first,) = torch.autograd.grad((square(x) + x**3).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="failures::square_backward"):
        first.sum().backward()
    with pytest.raises(RuntimeError, match="failures::square"):
        torch.func.jvp(square, (x,), (x,))
