"""`Extension` and `BuildExtension`, on packages that are as small as can be."""

import os
import subprocess
import sys
import tarfile

import pytest
import torch

from torch_ops.packaging import Extension

SETUP = """
import torch
from setuptools import setup
from torch_ops.packaging import BuildExtension, Extension
setup(
    name="tiny",
    version="1",
    packages=["tiny"],
    package_dir={{"": "src"}},
    ext_modules=[Extension("tiny._kernels", "tiny:lib", dtypes=[torch.float32], {})],
    cmdclass={{"build_ext": BuildExtension}},
)
"""
KERNEL = """
import torch_ops as to
lib = to.Library("tiny", sources=["scale.cpp"], {})

@lib.kernel("[] -> []")
def scale(x): ...
"""
FORMULA = """
import torch, torch_ops as to
lib = to.Library("tiny")

@lib.formula
def scale(x):
    return x * {}
"""
SOURCE = """#include <torch_ops/view.h>
#include "detail/factor.h"
template <class T>
void scale(torch_ops::View<const T, 0> x, torch_ops::View<T, 0> y) { y() = x() * FACTOR; }
"""
OPTIONS = """
import torch, torch_ops as to
lib = to.Library("tiny")

@lib.formula
def scale(x, bias=None, mode: str = "twice"):
    return (2 * x if mode == "twice" else -x) + (0 if bias is None else bias)
"""
PRINT = "import tiny, torch; print(float(tiny.scale(torch.tensor(1.0))))"


@pytest.fixture
def package(tmp_path):
    """Writes the package, and returns the folder of its `setup.py`."""

    def write(module, options="", factor=2):
        folder = tmp_path / "project/src/tiny"
        (folder / "detail").mkdir(parents=True, exist_ok=True)
        (tmp_path / "project/setup.py").write_text(SETUP.format(options))
        files = {"__init__.py": module, "scale.cpp": SOURCE}
        for name, text in (files | {"detail/factor.h": f"#define FACTOR {factor}\n"}).items():
            (folder / name).write_text(text)
            os.utime(folder / name, (1e9, 1e9))  # an edit must be noticed without its date
        return tmp_path / "project"

    return write


@pytest.fixture
def prebuilt(run_python):
    """Runs code that may build nothing, with a folder added as a site of packages."""

    def run(folder, code=PRINT):
        code = f"import site; site.addsitedir({str(folder)!r})\n{code}"
        return run_python(code, TORCH_OPS_NO_JIT=1, TORCH_OPS_CACHE_DIR=os.devnull).split()

    return run


@pytest.mark.slow
def test_a_header_edit_reaches_the_next_install(package, pip, prebuilt, tmp_path):
    for factor in (2, 3):
        site = tmp_path / f"site{factor}"
        pip("install", package(KERNEL.format(""), factor=factor), "--target", site)
        assert prebuilt(site) == [f"{factor}.0"]


@pytest.mark.slow
def test_an_editable_install_is_prebuilt_and_follows_edits(
    package, pip, prebuilt, run_python, tmp_path
):
    project = package(KERNEL.format(""))
    pip("install", "--use-pep517", "-e", project, "--prefix", tmp_path / "prefix")
    (site,) = (tmp_path / "prefix").glob("lib*/python*/site-packages")
    assert prebuilt(site) == ["2.0"]
    package(KERNEL.format(""), factor=3)
    assert run_python(f"import site; site.addsitedir({str(site)!r}); {PRINT}") == "3.0\n"


def test_only_the_dtypes_and_derivatives_asked_for_are_prebuilt(package, pip, prebuilt, tmp_path):
    pip("install", package(FORMULA.format("x"), "jvp=True"), "--target", tmp_path / "site")
    code = """
import tiny, torch, torch_ops
x = torch.tensor(3.0)
print(*map(float, torch.func.jvp(tiny.scale, (x,), (x,))))
slope = torch.func.grad(tiny.scale)
print(float(slope(x)))
for call in (lambda: tiny.scale(x.double()), lambda: torch.func.grad(slope)(x)):
    try:
        call()
    except torch_ops.BuildError:
        print("missing")
    """
    assert prebuilt(tmp_path / "site", code) == ["9.0", "18.0", "6.0", "missing", "missing"]


def test_the_variants_of_a_formula_with_options(package, pip, prebuilt, tmp_path):
    variants = 'order=0, variants={"scale": [{"mode": "minus", "bias": True}]}'
    pip("install", package(OPTIONS, variants), "--target", tmp_path / "site")
    code = """
import tiny, torch, torch_ops
x = torch.tensor(3.0)
print(float(tiny.scale(x)), float(tiny.scale(x, x * x, "minus")))
try:
    tiny.scale(x, x)
except torch_ops.BuildError:
    print("missing")
    """
    assert prebuilt(tmp_path / "site", code) == ["6.0", "6.0", "missing"]


@pytest.mark.slow
def test_a_wheel_gives_other_layouts_the_strides_of_a_new_build(package, pip, run_python, tmp_path):
    module = """
import torch_ops as to
lib = to.Library("tiny")

@lib.formula("[..., h, w], [..., w] -> [..., h, w]", layout="input")
def scale(x, gain):
    return lambda i, j: x[i, j] * gain[j]
    """
    pip("install", package(module, "order=1"), "--target", tmp_path / "site")
    run_python(f"""
        import os, site, torch
        site.addsitedir({str(tmp_path / "site")!r})
        from tiny import scale
        from torch_ops.hosts import _numpy, as_numpy

        _numpy._wrapper()
        os.environ["TORCH_OPS_NO_JIT"] = "1"
        for order in [(0, 2, 3, 1), (0, 1, 3, 2), (1, 0, 2, 3)]:
            x = torch.empty_permuted((2, 9, 40, 50), order).normal_().requires_grad_()
            gain = torch.randn(9, 50).half().requires_grad_()  # it is cast and broadcast
            plain, seed = x * gain[:, None], torch.randn(x.shape)
            expected = plain, *torch.autograd.grad(plain, (x, gain), seed)

            out = scale(x, gain)
            in_pytorch = out, *torch.autograd.grad(out, (x, gain), seed)
            out, pullback = as_numpy(scale).vjp(x.detach().numpy(), gain.detach().numpy())
            in_numpy = tuple(map(torch.from_numpy, (out, *pullback(seed.numpy()))))
            on_meta = scale(x.to("meta"), gain.to("meta"))
            for found in (in_pytorch, in_numpy):
                torch.testing.assert_close(found, expected)
                assert found[0].stride() == found[1].stride() == on_meta.stride() == x.stride()
    """)


def test_the_sdist_holds_the_kernels_sources(package):
    project = package(KERNEL.format(""))
    subprocess.run([sys.executable, "setup.py", "-q", "sdist"], cwd=project, check=True)
    with tarfile.open(project / "dist/tiny-1.tar.gz") as sdist:
        names = set(sdist.getnames())
    assert {"tiny-1/src/tiny/scale.cpp", "tiny-1/src/tiny/detail/factor.h"} <= names


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (KERNEL.format('extra_cflags=["-march=native"]'), "would tie the wheel to this machine"),
        (FORMULA.format("__import__('os').getpid()"), "would define scale differently"),
        ("lib = 1", "expected tiny:lib to be a to.Library"),
        (FORMULA.format(2).replace("formula", "formula(dtypes=[torch.float64])"), "no kernel to"),
    ],
    ids=["native", "chance", "no library", "no dtype"],
)
def test_a_wheel_that_would_not_work_is_refused(package, module, message):
    command = [sys.executable, "setup.py", "build"]
    result = subprocess.run(command, cwd=package(module, "order=0"), capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"name": "a/b"}, ValueError, "name must be a module name"),
        ({"library": "a.ops"}, ValueError, "module:attribute"),
        ({"dtypes": torch.float32}, TypeError, "dtypes must be a list"),
        ({"dtypes": []}, TypeError, "dtypes must be a list"),
        ({"order": 0, "jvp": True}, ValueError, "order must not be 0"),
        ({"order": -1}, ValueError, "from 0 up"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        Extension(**{"name": "a._kernels", "library": "a.ops:lib"} | arguments)
