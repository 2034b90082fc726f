"""The example package, built into a wheel, installed elsewhere and run with no toolchain."""

import os
import platform
import re
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
import torch

from tests.test_pages import blocks_of
from torch_ops._build import LEVELS, native
from torch_ops._build.levels import usable_levels
from torch_ops._core.loader import RUNTIME_FOLDER

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "package"
MANIFEST = "fastops/fastops.kernels/fastops._kernels.manifest"

PRELUDE = """
import itertools, pathlib, sys, torch
import torch.nn.functional as F

def agree(ours, plain, inputs, order=1):
    wide = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    results = []
    for function, xs in ((ours, inputs), (plain, wide)):
        found = last = [function(*xs)]
        for _ in range(order if any(x.requires_grad for x in xs) else 0):
            total = sum(y.square().sum() for y in last)
            last = torch.autograd.grad(total, [x for x in xs if x.requires_grad], create_graph=True)
            found = [*found, *last]
        results.append(found)
    tolerance = 30 * max(torch.finfo(x.dtype).eps for x in inputs)
    for got, expected in zip(*results, strict=True):
        assert (got - expected).abs().max() <= tolerance * expected.abs().max()

def plain_swiglu(a, b):
    return F.silu(a) * b

def levels_loaded():
    lines = pathlib.Path("/proc/self/maps").read_text().splitlines()
    return sorted({line.split(".")[-3] for line in lines if "/fastops.kernels/" in line})
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, pip):
    """Built now, unless `make compat` has built it under another PyTorch."""
    if not (folder := os.environ.get("EXAMPLE_WHEEL_FOLDER")):
        folder = tmp_path_factory.mktemp("wheel")
        shutil.copytree(EXAMPLE, folder / "source")
        pip("wheel", folder / "source", "--wheel-dir", folder)
        shutil.rmtree(folder / "source")
    (built,) = Path(folder).resolve().glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(tmp_path_factory, pip, wheel):
    folder = tmp_path_factory.mktemp("installed")
    pip("install", wheel, "--target", folder)
    return folder


@pytest.fixture
def site(installed, tmp_path):
    """A copy of the installed package that a test may damage."""
    return Path(shutil.copytree(installed, tmp_path / "site packages"))


@pytest.fixture
def without_tools(site, tmp_path):
    """Runs code with no compiler on PATH and nowhere to write."""

    def run(code, launcher=(), status=0, **environment):
        environment |= {"PATH": "", "HOME": os.devnull, "TORCH_OPS_CACHE_DIR": os.devnull}
        environment["PYTHONPATH"] = os.pathsep.join([str(site), os.environ["PYTHONPATH"]])
        command = [*launcher, sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        result = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=900
        )
        assert result.returncode == status, result.stderr
        return result

    return run


def test_the_wheel_holds_each_level_and_serves_any_python(wheel):
    assert "-cp310-abi3-" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {"fastops/_kernels.so", "fastops/leaky_relu.cpp", MANIFEST} <= set(names)
    levels = {name.split(".")[-3] for name in names if ".swiglu." in name}
    assert levels == {level.name for level in LEVELS}


@pytest.mark.parametrize("level", [None, LEVELS[-1]], ids=["best", "baseline"])
def test_every_dtype_and_subset_of_gradients_needs_no_compiler(without_tools, level):
    code = """
        import fastops
        for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
            for needs in itertools.product([False, True], repeat=2):
                inputs = [torch.rand(3, 67, dtype=dtype, requires_grad=need) for need in needs]
                agree(fastops.swiglu, plain_swiglu, inputs, order=2)
        for dtype in (torch.float32, torch.float64):
            x = torch.randn(3, 67, dtype=dtype, requires_grad=True)
            agree(fastops.leaky_relu, F.leaky_relu, [x], order=2)
        print(*levels_loaded())
    """
    result = without_tools(code, TORCH_OPS_ISA=level.name if level else "")
    assert result.stdout.split() == [(level or usable_levels()[0]).name]
    assert result.stderr == ""


def test_an_unknown_level_is_refused_as_in_a_build(without_tools):
    code = "import fastops; fastops.swiglu(torch.ones(1), 1.0)"
    names = ", ".join(level.name for level in LEVELS)
    errors = without_tools(code, status=1, TORCH_OPS_ISA="mmx").stderr
    assert f"RuntimeError: TORCH_OPS_ISA must be one of {names}, but is 'mmx'" in errors


def test_other_layouts_and_mixed_dtypes_use_the_dense_kernels(without_tools):
    without_tools("""
        import fastops
        def leaf(*shape, **options):
            return torch.rand(shape, requires_grad=True, **options)
        for a, b in [
            (leaf(3, 1), leaf(1, 4)),
            (leaf(5, 4).t(), leaf(4, 10)[:, ::2]),
            (leaf(6), leaf()),
            (leaf(6, dtype=torch.float16), leaf(6)),
        ]:
            agree(fastops.swiglu, plain_swiglu, [a, b], order=2)
        a = leaf(4, 5)
        fastops.swiglu(a, 2.0).sum().backward()
        torch.testing.assert_close(a.grad, torch.autograd.grad(2 * F.silu(a).sum(), a)[0])
    """)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="has one level")
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize(("cpu", "level"), [("Nehalem", "sse2"), ("Haswell", "avx2")])
def test_an_older_cpu_gets_the_level_that_it_can_run(without_tools, cpu, level):
    code = """
        import fastops
        agree(fastops.swiglu, plain_swiglu, [torch.rand(67, requires_grad=True), torch.rand(67)])
        agree(fastops.leaky_relu, F.leaky_relu, [torch.randn(67, requires_grad=True)])
        print(*levels_loaded())
    """
    launcher = [shutil.which("qemu-x86_64"), "-cpu", cpu]
    assert without_tools(code, launcher).stdout.split() == [level]


def test_what_is_not_prebuilt_is_named(without_tools):
    code = """
        import fastops
        inputs = [torch.rand(3, requires_grad=True), torch.rand(3)]
        agree(fastops.swiglu, plain_swiglu, inputs, order=3)
    """
    cause, absence = without_tools(code, status=1).stderr.splitlines()[-2:]
    assert "BuildError" in cause and "no C++ compiler" in cause
    assert re.match(
        r"Its wheel has no cpu kernel for fastops::swiglu.* \(float32\).* order=", absence
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "call", "value"),
    [
        ("ops.py", "to.sigmoid(a) * b", "b + 1", "swiglu(x, x)", 5),
        ("leaky_relu.cpp", "T(slope) *", "T(3) *", "leaky_relu(x)", -6),
    ],
)
def test_an_edited_definition_never_runs_its_stale_kernel(
    site, without_tools, run_python, file, old, new, call, value
):
    path = site / "fastops" / file
    path.write_text(path.read_text().replace(old, new))
    code = f"import torch, fastops; x = torch.tensor(-2.0); print(float(fastops.{call}))"
    assert "BuildError" in without_tools(code, status=1).stderr
    assert float(run_python(f"import sys; sys.path.insert(0, {str(site)!r}); {code}")) == value


def test_a_damaged_library_is_not_loaded(site, without_tools):
    for library in site.glob("fastops/fastops.kernels/*.swiglu.*.so"):
        library.write_bytes(library.read_bytes()[:5000])
    errors = without_tools("import fastops; fastops.swiglu(torch.ones(1), 1.0)", status=1).stderr
    assert "it is damaged" in errors and "BuildError" in errors


def test_the_wheels_library_defines_the_operators_by_itself(site, without_tools):
    without_tools(f"""
        import ctypes
        ctypes.CDLL({str(RUNTIME_FOLDER / native.LIBRARY)!r})
        torch.ops.load_library({str(site / "fastops/_kernels.so")!r})
        x, y = (torch.randn(3, 67, requires_grad=True) for _ in range(2))
        agree(torch.ops.fastops.swiglu, plain_swiglu, [x, y], order=2)
        agree(torch.ops.fastops.leaky_relu, F.leaky_relu, [x], order=2)
        assert "torch_ops" not in sys.modules
    """)


def test_the_manuals_call_from_cpp(site, tmp_path):
    (call,) = blocks_of("packaging.md", "cpp")
    program = f"""
        #include <ATen/core/dispatch/Dispatcher.h>
        #include <ATen/ops/ones.h>
        #include <dlfcn.h>
        #include <cstdio>
        int main() {{
          at::Tensor a = at::ones({{1}}), b = at::ones({{1}});
          {call.replace("site-packages", str(site)).replace("mypkg", "fastops")}
          std::printf("%.9g", stack[0].toTensor().item<double>());
        }}
    """
    (tmp_path / "page.cpp").write_text(program)
    root = Path(torch.__file__).parent
    command = ["c++", "-std=c++20", f"-I{root}/include", "page.cpp", "-Wl,--no-as-needed"]
    for folder in (root / "lib", RUNTIME_FOLDER):
        command += [f"-L{folder}", f"-Wl,-rpath,{folder}"]
    subprocess.run([*command, "-ltorch_ops", "-ltorch_cpu", "-lc10"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"])
    assert float(printed) == pytest.approx(torch.ones(()).sigmoid().item())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_cpp_program_matches_eager_without_python(site, tmp_path):
    def run(*command, **environment):
        command = list(map(str, command))
        return subprocess.check_output(command, env=os.environ | environment, text=True)

    model, build = tmp_path / "model.pt2", tmp_path / "build"
    path = os.pathsep.join([str(site), os.environ["PYTHONPATH"]])
    run(sys.executable, EXAMPLE / "cpp/export_model.py", model, PYTHONPATH=path, CXX="c++")
    runtime = run(sys.executable, "-m", "torch_ops", "runtime").strip()
    settings = [f"-DTORCH_ROOT={Path(torch.__file__).parent}", f"-DTORCH_OPS_RUNTIME={runtime}"]
    run("cmake", "-S", EXAMPLE / "cpp", "-B", build, *settings)
    run("cmake", "--build", build)
    output = run(build / "deploy", site / "fastops/_kernels.so", model, 3, 70, PATH="")
    printed = dict(line.split(": ") for line in output.splitlines())

    assert printed["python"] == "absent"
    weight = torch.linspace(-1, 1, 64).reshape(8, 8)
    for batch in (3, 70):
        x = torch.arange(batch * 8.0).sin().reshape(batch, 8).requires_grad_()
        value, model = (
            torch.nn.functional.silu(torch.nn.functional.leaky_relu(first, 0.1)) * x
            for first in (x, x @ weight)
        )
        (gradient,) = torch.autograd.grad(value.sum(), x)
        for label, expected in {"model": model, "value": value, "gradient": gradient}.items():
            found = torch.tensor(list(map(float, printed[f"{label} {batch}"].split())))
            torch.testing.assert_close(found, expected.flatten())
