"""Names, bad definitions, redefinition and looking inside an operator."""

import functools
import importlib
import inspect
import os
import shlex
import subprocess
import threading
import warnings
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library("definitions")


def named(name, function):
    function.__name__ = name
    return function


def define_scale(library, factor):
    return library.formula(lambda x: factor * x, name="scale")


@pytest.mark.parametrize("name", ["new", "double", "linux", "NAN", "gamma", "i", "run", "_hidden"])
def test_awkward_operator_names(name):
    op = lib.formula(named(name, lambda x: x + 1))
    assert op is getattr(lib, name)
    assert getattr(torch.ops.definitions, name)(torch.ones(1)).item() == 2


def test_awkward_parameter_names():
    @lib.formula
    def awkward(new, double, linux, NAN, call, self, θ, i: int, gamma: float, Ellipsis: int = 1):
        return new + double + linux + NAN + call + self + θ * i * gamma + Ellipsis

    x = torch.ones(1, requires_grad=True)
    y = awkward(x, x, x, x, x, self=x, θ=x, i=2, gamma=1.5)
    assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (10, 9)


@pytest.mark.parametrize("name", ["größe", "name", "formula", "<lambda>", "sources", "__call__"])
def test_operator_names_that_cannot_be_served(name):
    with pytest.raises(ValueError, match=name):
        lib.formula(named(name, lambda x: x))


@pytest.mark.parametrize("name", ["aten", "_", "../x", "", "a.b", "class", "load_library"])
def test_library_names_that_cannot_be_served(name):
    with pytest.raises(ValueError, match="a library"):
        to.Library(name)


def test_another_extensions_operator_is_left_alone():
    other = torch.library.Library("definitions", "FRAGMENT")
    other.define("theirs(Tensor x) -> Tensor")
    with pytest.raises(ValueError, match="some other extension"):
        lib.formula(named("theirs", lambda x: x))


def with_dict(x, options: dict): ...
def with_bad_default(x, n: int = 2.5): ...
def with_none(x, n: int = None): ...
def with_list(x, modes: list[int]): ...


@pytest.mark.parametrize(
    ("shapes", "options", "function", "message"),
    [
        ("[n] - [n]", {}, lambda x: x, "->"),
        ("[n], [n] -> [n]", {}, lambda x: x, "2 inputs, but the function has 1"),
        ("[n] -> [m]", {}, lambda x: x, "'m', which no input gives"),
        ("[..., n] -> [n]", {}, lambda x: x, "needs it too"),
        (["n"], {}, lambda x: x, "expected a shape string"),
        (None, {}, lambda *xs: xs[0], r"\*xs"),
        (None, {}, lambda x, mode="fast": x, "Annotate it"),
        (None, {}, with_dict, "options: dict"),
        (None, {}, with_bad_default, "default of 'n', 2.5"),
        (None, {}, with_none, "One that may be None says so"),
        (None, {}, with_list, "'modes' is none of them"),
        (None, {"dtypes": []}, lambda x: x, "dtypes= is empty"),
        (None, {"dtypes": ["float32"]}, lambda x: x, "such as torch.float32"),
        (None, {"dtypes": [torch.int32]}, lambda x: x, "floating ones"),
        (None, {}, eval(f"lambda {', '.join(f'x{k}' for k in range(65))}: x0"), "limit is 64"),
    ],
)
def test_a_bad_definition_leaves_the_earlier_one(shapes, options, function, message):
    op = define_scale(lib, 2)
    with pytest.raises((TypeError, ValueError), match=message):
        lib.formula(shapes, **options)(named("scale", function))
    assert op(torch.ones(1)).item() == torch.ops.definitions.scale(torch.ones(1)).item() == 2


def test_annotations_may_be_strings():
    @lib.formula
    def quoted(x: "torch.Tensor", n: "int" = 2) -> "torch.Tensor":
        """Kept."""
        return x * n

    assert "(Tensor x, SymInt n=2) -> Tensor" in str(quoted)
    assert (quoted.__doc__, list(inspect.signature(quoted).parameters)) == ("Kept.", ["x", "n"])


def test_every_way_to_call_follows_the_latest_definition(device):
    first, second = to.Library("redefined"), to.Library("redefined")
    old = define_scale(first, 2)
    function, handle = old.function, torch.ops.redefined.scale
    compiled = torch.compile(lambda *args: old(*args), fullgraph=True, backend="aot_eager")
    by_name = torch.compile(
        lambda *args: torch.ops.redefined.scale(*args), fullgraph=True, backend="aot_eager"
    )
    x = torch.ones(1, requires_grad=True)
    recorded = []

    def expect(factor, *args):
        ways = [old, first.scale, second.scale, torch.ops.redefined.scale, function.apply]
        for way in [*ways, compiled, by_name]:
            recorded.append((way(x, *args), factor))
            assert recorded[-1][0].item() == factor

    for library, factor in [(first, 2), (second, 3), (first, 2)]:
        define_scale(library, factor)
        expect(factor)
        assert handle(x).item() == factor

    @second.formula
    def scale(x, by: float):
        return by * x

    expect(5, 5.0)
    with pytest.raises(RuntimeError, match="redefined::scale"):
        handle(x)
    define_scale(first, 3)
    expect(3)
    for y, factor in recorded:
        assert torch.autograd.grad(y, x)[0].item() == factor


def test_a_factory_makes_one_operator_for_each_name():
    def times(x, *, factor):
        return factor * x

    def make(factor):
        return lib.formula(name=f"times{factor}")(lambda x: factor * x)

    double, triple = make(2), make(3)
    assert (double(torch.ones(())), triple(torch.ones(()))) == (2, 3)
    assert (lib.times2, triple.__name__) == (double, "times3")
    assert torch.ops.definitions.times3(torch.ones(())) == 3
    assert lib.formula(functools.partial(times, factor=4), name="times4")(torch.ones(())) == 4
    with pytest.raises(ValueError, match="ASCII identifier"):
        lib.formula(times, name="times 5")
    with pytest.raises(TypeError, match="is a string"):
        lib.formula(times, name=5)


def test_a_factory_that_replaces_its_own_operator_warns():
    def make(factor, **options):
        @lib.formula(**options)
        def replaced(x):
            return factor * x

    make(2)
    with pytest.warns(UserWarning, match="definitions::replaced.*name=") as said:
        make(3)
    assert said[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        make(3)
        make(4, name="replaced")
        for factor in (5, 6):  # as a notebook runs an edited cell
            exec("@lib.formula\ndef replaced(x): return k * x", {"lib": lib, "k": factor})


def test_a_second_package_that_replaces_an_operator_warns(tmp_path, monkeypatch):
    text = "import torch_ops as to\nto.Library('contested').formula(lambda x: %d * x, name='scale')"
    (tmp_path / "first_owner").mkdir()
    modules = {"first_owner/__init__": 2, "first_owner/newer": 3, "same_copy": 3, "intruder": 4}
    for module, factor in modules.items():
        (tmp_path / f"{module}.py").write_text(text % factor)
    monkeypatch.syspath_prepend(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        importlib.import_module("first_owner.newer")
        importlib.import_module("same_copy")
    with pytest.warns(UserWarning, match="intruder replaces .*contested::scale, which same_copy"):
        importlib.import_module("intruder")


def test_calls_on_another_thread_finish_across_redefinitions():
    op, x = define_scale(lib, 2), torch.ones(10_000)
    seen, stop = set(), threading.Event()

    def call():
        while not stop.is_set():
            seen.add(tuple(op(x).unique().tolist()))
        seen.add("finished")

    thread = threading.Thread(target=call)
    thread.start()
    for k in range(200):
        define_scale(lib, 2 + k % 2)
    stop.set()
    thread.join()
    assert "finished" in seen and seen <= {(2,), (3,), "finished"}


def test_defining_the_same_thing_again_loads_nothing():
    def state():
        define_scale(lib, 2)(torch.ones(1))
        maps = Path("/proc/self/maps").read_text().split()
        return {word for word in maps if ".so" in word}, len(torch._C._dispatch_get_all_op_names())

    before = state()
    for _ in range(1000):
        define_scale(lib, 2)(torch.ones(1))
    assert state() == before


@lib.formula("[..., n] -> [..., n]", boundary="zeros")
def wave(u, c: float = 0.5):
    return lambda i: c * to.sin(u[i - 1])


def test_printing_shows_the_schema_the_formula_and_its_gradient():
    head, formula, gradient = str(wave).split("\n\n")
    assert head.splitlines() == [
        "definitions::wave(Tensor u, float c=0.5) -> Tensor",
        "[..., n] -> [..., n]",
    ]
    assert "sin(" in formula and "cos(" in gradient


def test_a_default_prints_as_it_was_written():
    @lib.formula
    def nudge(x, eps: float = 1e-6):
        return x + eps

    assert "(Tensor x, float eps=1e-06)" in str(nudge)


@pytest.mark.parametrize("backward", [False, True])
def test_the_source_compiles_alone(backward):
    source = wave.source(dtype=torch.float64, backward=backward)
    assert ("cos" in source) == backward and "double" in source
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-fsyntax-only", "-xc++"]
    subprocess.run([*command, f"-I{to.include_path()}", "-"], input=source, text=True, check=True)


def test_a_source_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="one of float32, .* but got torch.int32"):
        wave.source(dtype=torch.int32)
    with pytest.raises(ValueError, match="cpu or cuda"):
        wave.source("mps")


def test_the_function_is_an_autograd_function_that_can_be_extended():
    class Reversed(wave.function):
        @staticmethod
        def backward(ctx, seed):
            return wave.function.backward(ctx, -seed)

    assert issubclass(wave.function, torch.autograd.Function)
    u = torch.randn(5, requires_grad=True)
    compiled = torch.compile(
        lambda u, c: wave.function.apply(u, c), fullgraph=True, backend="aot_eager"
    )
    (expected,) = torch.autograd.grad(2 * u[:-1].sin().sum(), u)
    for apply, sign in [(wave.function.apply, 1), (compiled, 1), (Reversed.apply, -1)]:
        assert_close(torch.autograd.grad(apply(u, 2.0), u, torch.ones(5))[0], sign * expected)


def test_a_handle_with_the_old_parameters_says_so():
    lib.formula(named("stale", lambda x: x))
    handle = torch.ops.definitions.stale.default
    lib.formula(named("stale", lambda x, y: x))
    with pytest.raises(RuntimeError, match="definitions::stale has been defined again"):
        handle(torch.ones(1))
