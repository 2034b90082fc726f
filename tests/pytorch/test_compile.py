"""torch.compile and export: first calls, the number of graphs, and caches that are never stale."""

import sys

import kinds
import pytest
import torch
from kinds import KINDS, inputs, plain, value_and_gradients
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("compiled")


@lib.formula("[..., n] -> [..., (n + step - 1) // step]")
def strided(x, step: int = 2, scale: float = 1.0):
    return lambda i: scale * x[step * i]


def test_every_kind_under_inductor():
    def all_kinds(x, w):
        for f in KINDS.values():
            x = f(x, w).tanh()
        return x

    def reference(x, w):
        for _ in KINDS:
            x = plain(x, w).tanh()
        return x

    compiled = torch.compile(all_kinds, fullgraph=True, dynamic=True)
    for batch in [(3, 4), (2, 7)]:
        x = (1 + torch.rand(5, *batch)).permute(1, 2, 0).requires_grad_()
        w = (1.5 + torch.rand(5)).requires_grad_()
        assert_close(value_and_gradients(compiled, x, w), value_and_gradients(reference, x, w))


def test_tracing_builds_nothing_and_the_first_call_may_be_compiled(builds, device):
    @lib.formula("[..., n] -> [..., n - 1]")
    def steps(x):
        return lambda i: 1.75 * x[i + 1] * x[i]

    class Model(torch.nn.Module):
        def forward(self, x):
            return steps(x)

    x = torch.randn(2, 5, requires_grad=True)
    for strict in (False, True):
        program = torch.export.export(Model(), (x,), strict=strict)
        assert "torch.ops.compiled.steps" in program.graph_module.code
    with FakeTensorMode():
        y, (slope,) = value_and_gradients(steps, torch.ones(2, 5, requires_grad=True))
        assert (y.shape, slope.shape, slope.device) == ((2, 4), (2, 5), x.device)
        with pytest.raises(RuntimeError, match="n - 1, with n = 0"):
            steps(torch.ones(0))
    assert builds == []
    assert_close(
        value_and_gradients(torch.compile(Model(), fullgraph=True, backend="aot_eager"), x),
        value_and_gradients(lambda x: 1.75 * x[:, 1:] * x[:, :-1], x),
    )


@pytest.mark.parametrize("varied", ["size", "step"])
def test_twenty_sizes_or_integers_cost_two_graphs(varied, device):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x, k: strided(x, k), fullgraph=True, backend=backend)
    for k in range(3, 23):
        size, step = (k, 2) if varied == "size" else (50, k)
        x = torch.randn(3, size, requires_grad=True)
        assert_close(
            value_and_gradients(lambda x, step=step: compiled(x, step), x),
            value_and_gradients(lambda x, step=step: x[:, ::step], x),
        )
    assert backend.frame_count <= 2


def test_floats_and_numbers_are_right_at_every_value(device):
    def model(x, value):
        return kinds.pointwise(strided(x, scale=value), w=value)

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    x = torch.randn(6, dtype=torch.float64)
    for value in (0.1, 0.7, -3.3, 2, 5):
        assert_close(compiled(x, value), x[::2] ** 2 * value**3, rtol=1e-14, atol=0)


def test_a_scalar_tensor_costs_one_graph(device):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x, w: kinds.pointwise(x, w), fullgraph=True, backend=backend)
    for value in range(20):
        assert compiled(torch.ones(2), torch.tensor(value / 2)).tolist() == [value / 2] * 2
    assert backend.frame_count == 1


def test_a_tensor_for_a_float_is_refused_when_compiled_too():
    compiled = torch.compile(lambda x, scale: strided(x, scale=scale), backend="aot_eager")
    with pytest.raises(RuntimeError, match="drop the annotation"):
        compiled(torch.ones(2), torch.ones((), requires_grad=True))


def test_a_call_has_a_python_frame_only_while_dynamo_watches():
    x, frames = torch.randn(6), []
    strided(x)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    try:
        strided(x, step=3)
    finally:
        sys.setprofile(None)
    assert frames == []

    counter = CompileCounterWithBackend("eager")
    not_traced = torch.compiler.disable(lambda x: strided(x), recursive=False)
    assert_close(torch.compile(lambda x: not_traced(x), backend=counter)(x), x[::2])
    assert counter.frame_count == 1


def test_an_operator_is_itself_compilable(device):
    compiled = torch.compile(strided, fullgraph=True, backend="aot_eager")
    assert compiled(torch.arange(4.0), scale=2.0).tolist() == [0, 4]


def define(shapes="[n] -> [n]", slope=None):
    @lib.formula(shapes, boundary="zeros")
    def edited(x):
        return lambda i: 2 * x[i]

    if slope is not None:
        edited.register_backward(lambda grad_out: slope * grad_out)
    return edited


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"shapes": "[n] -> [n + 1]"}),
        ({}, {"shapes": "[n] -> float64[n]"}),
        ({}, {"slope": 3}),
        ({"slope": 3}, {"slope": 4}),
    ],
    ids=["shapes", "dtype", "backward", "captured"],
)
def test_the_disk_cache_follows_the_definition(before, after):
    x = torch.randn(3, requires_grad=True)
    for options in (before, after):
        op = define(**options)
        compiled = torch.compile(lambda x: lib.edited(x), fullgraph=True)
        assert_close(value_and_gradients(compiled, x), value_and_gradients(op, x))


def test_the_disk_cache_serves_an_unchanged_definition_under_the_users_tag():
    with torch.compiler.config.patch(cache_key_tag="mine"):
        for _ in range(2):
            torch.compiler.reset()
            counters.clear()
            define()
            torch.compile(lambda x: lib.edited(x), fullgraph=True)(torch.ones(3))
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1
        assert torch.compiler.config.cache_key_tag.startswith("mine+torch_ops.")


@pytest.mark.slow
def test_two_runs_that_share_the_disk_cache(run_python, tmp_path):
    code = """
        import os, torch, torch_ops as to
        second = os.environ["RUN"] == "1"
        lib = to.Library("runs", code='''
            #include <torch_ops/kernel.h>
            template <class X> void clear(X x, torch_ops::View<float, 1> y) {
              if constexpr (std::is_assignable_v<decltype(x(0)), float>) x(0) = 0;
            }''')

        @lib.kernel("[n] -> [n]", mutates=["x"] * second, dtypes=[torch.float32])
        def clear(x): ...

        @lib.formula
        def power(x): return x ** (2 + second)

        def model(x):
            y = x + 1
            return clear(y) + y

        print(torch.compile(model)(torch.ones(1)).item())
        torch.compiler.reset()
        x = torch.tensor([2.0], requires_grad=True)
        torch.compile(lambda x: power(x))(x).backward()
        print(x.grad.item())
    """
    printed = [run_python(code, RUN=k, TORCHINDUCTOR_CACHE_DIR=tmp_path / "cache") for k in (0, 1)]
    assert printed == ["2.0\n4.0\n", "0.0\n12.0\n"]


@pytest.mark.slow
def test_every_kind_in_an_aotinductor_package(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return [f(x, w) + 1 for f in KINDS.values()]

    batch = {"x": {0: torch.export.Dim("batch")}, "w": None}
    program = torch.export.export(Model(), inputs(4), dynamic_shapes=batch)
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "m.pt2"))
    for size in (2, 7):
        x, w = inputs(size)
        assert_close(torch._inductor.aoti_load_package(path)(x, w), [plain(x, w) + 1] * len(KINDS))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_float_attribute_follows_a_schedule(backend, device):
    @lib.formula
    def decayed(x, rate: float, floor: float = 0.5):
        return x * x * rate + floor

    def f(x, rate):
        return decayed(x * rate, rate + 1.0)

    compiled = torch.compile(f, fullgraph=True, backend=backend)
    x = torch.randn(5, dtype=torch.float64, requires_grad=True)
    for rate in (0.9**k for k in range(12)):
        expected = (x * rate) ** 2 * (rate + 1) + 0.5
        results = ((y, torch.autograd.grad(y.sum(), x)) for y in (compiled(x, rate), expected))
        torch.testing.assert_close(*results, rtol=1e-12, atol=0)


def test_a_number_for_a_tensor_follows_a_schedule(device):
    @lib.formula
    def moved(x, shift):
        return x + shift

    compiled, x = torch.compile(lambda x, s: moved(x * s, s + 1.0), fullgraph=True), torch.ones(4)
    for s in map(float, range(12)):
        torch.testing.assert_close(compiled(x, s), x * s + s + 1)


@pytest.mark.parametrize("rule", ["formula", "python"])
def test_a_registered_backward_gets_the_current_float(rule):
    @lib.formula
    def stretched(x, factor: float):
        return x * factor

    def stretched_backward(grad_out, factor: float):
        return 3 * grad_out * factor

    stretched.register_backward(
        lib.formula(stretched_backward) if rule == "formula" else stretched_backward
    )
    compiled = torch.compile(lambda x, s: stretched(x * s, s + 1.0))
    x = torch.ones(4, requires_grad=True)
    for s in (1.0, 2.0, 3.0, 4.0):
        (gradient,) = torch.autograd.grad(compiled(x, s).sum(), x)
        torch.testing.assert_close(gradient, torch.full([4], 3 * s * (s + 1)))


def test_a_kernel_reads_the_clone_of_the_tensor_that_it_writes():
    code = """
        #include <torch_ops/kernel.h>
        using torch_ops::View;
        void reverse_into(View<const float, 1> source, View<float, 1> target, double scale) {
          const int64_t n = source.size(0);
          for (int64_t i = 0; i < n; ++i) target(i) = scale * source(n - 1 - i);
        }
    """

    @to.Library("reversing", code=code).kernel(
        "[n], [n] -> ", mutates=["target"], dtypes=[torch.float32]
    )
    def reverse_into(source, target, scale: float): ...

    def reverse(x, scale):
        reverse_into(x.clone(), x, scale)
        return 2 * x

    compiled = torch.compile(reverse, fullgraph=True)
    for scale in map(float, range(1, 11)):
        expected = 2 * scale * torch.arange(8.0).flip(0)
        torch.testing.assert_close(compiled(torch.arange(8.0), scale), expected)
