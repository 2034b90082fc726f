"""The package as users install it, and its runtime under a PyTorch that it was not built for."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torch_ops._build import native
from torch_ops._build.paths import PACKAGE, SOURCES, TEMPLATES
from torch_ops._build.store import Store

ROOT = Path(__file__).resolve().parents[2]
VERSION = torch.__version__.partition("+")[0]
EXAMPLE = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL))
HOOK = "from setuptools import build_meta; build_meta.build_{}('../dist')"
INSTALL = ["-m", "pip", "install", "--no-compile"]


def run(*command, cwd, **environment):
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        list(map(str, command)), cwd=cwd, env=kept | environment, capture_output=True, text=True
    )


def succeed(*command, cwd, **environment):
    result = run(*command, cwd=cwd, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_the_readmes_example_runs_on_the_runtime_that_was_built(run_python, empty_cache):
    shape, *formula = run_python(EXAMPLE).splitlines()
    assert shape == "torch.Size([512])"
    assert formula[0].startswith("demo::heat(Tensor u, Tensor kappa, float dt=0.1)")
    assert any(line.startswith("grad_kappa[") for line in formula)
    built = sorted(entry.subject for entry in Store(empty_cache).entries())
    assert len(built) == 4 and sum(subject.startswith("demo::heat") for subject in built) == 2


@pytest.fixture
def mismatched(tmp_path, empty_cache):
    """A folder with the package as built for PyTorch 2.0.1. To load its libraries would fail."""
    package = shutil.copytree(PACKAGE, tmp_path / "torch_ops", ignore=lambda *_: [native.LIBRARY])
    for folder in (SOURCES, TEMPLATES):
        shutil.copytree(folder, package / folder.name, dirs_exist_ok=True)
    stamp = json.loads((package / native.STAMP).read_text())
    stamp["torch"]["version"] = "2.0.1"
    (package / native.STAMP).write_text(json.dumps(stamp))
    return tmp_path


def test_a_runtime_for_another_pytorch_is_refused_if_it_cannot_be_rebuilt(mismatched):
    result = run(sys.executable, "-c", EXAMPLE, cwd=mismatched, CXX="no-such-c++")
    message = rf"BuildError: .* for PyTorch 2\.0\.1 .* this is PyTorch {VERSION}(.|\n)*no-such-c"
    assert re.search(message, result.stderr)


@pytest.mark.parametrize(
    ("command", "said"),
    [("doctor", r"for PyTorch 2\.0\.1 .* built once, at first use"), ("cache clear", "Removed 0")],
)
def test_the_command_line_starts_without_a_runtime(mismatched, command, said):
    arguments = ["-m", "torch_ops", *command.split()]
    result = succeed(sys.executable, *arguments, cwd=mismatched, TORCH_OPS_NO_JIT="1")
    assert re.search(said, result.stdout)


def test_the_runtime_is_loaded_at_the_first_use_of_a_name_that_needs_it(run_python):
    run_python("""
        import sys
        import torch_ops as to

        assert to.include_path() and to.__version__ and to.BuildError and to.load
        assert not {"torch", "torch_ops._C"} & sys.modules.keys()
        from torch_ops import *

        assert Library is to.Library and exp is to.exp and load is to.load
        assert set(to.__all__) <= set(dir(to)) and not hasattr(to, "no_such_name")
    """)


@pytest.mark.parametrize("sees_users_folder", [True, False])
def test_the_build_takes_a_pytorch_from_outside_the_environment(tmp_path, sees_users_folder):
    options = ["--system-site-packages"] * sees_users_folder
    succeed(sys.executable, "-m", "venv", "--without-pip", *options, "venv", cwd=tmp_path)
    code = f"""if True:
        import pathlib, site, sys, types
        record = pathlib.Path(site.getusersitepackages(), "torch-2.13.0.dist-info")
        record.mkdir(parents=True)
        (record / "METADATA").write_text("Name: torch\\nVersion: 2.13.0")
        sys.modules["setuptools.build_meta"] = types.ModuleType("absent")
        sys.path.insert(0, {str(ROOT / "tools")!r})
        import build_backend
        print(build_backend.get_requires_for_build_wheel())
    """
    found = succeed("venv/bin/python", "-c", code, cwd=tmp_path, PYTHONUSERBASE=str(tmp_path))
    assert (found.stdout == "[]\n") == sees_users_folder


@pytest.mark.slow
def test_a_runtime_for_another_pytorch_is_rebuilt_once(mismatched):
    first = succeed(sys.executable, "-c", EXAMPLE, cwd=mismatched)
    assert re.search(rf"2\.0\.1 .* {VERSION}.* Building its runtime again", first.stderr)
    second = succeed(sys.executable, "-c", EXAMPLE, cwd=mismatched, TORCH_OPS_NO_JIT="1")
    assert (second.stdout, second.stderr) == (first.stdout, "")


@pytest.fixture
def environment(tmp_path_factory):
    """A new environment with PyTorch alone. Each has the same path, so that ccache can help."""
    folder = tmp_path_factory.getbasetemp() / "environment"
    succeed(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    succeed(folder / "bin/python", *INSTALL, f"torch=={VERSION}", cwd=folder)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_the_readmes_example_runs_in_a_new_environment(tmp_path, empty_cache, environment, form):
    """Installs the last commit, and needs a package index for the requirements."""
    succeed("git", "clone", ROOT, "clone", cwd=tmp_path)
    target = f"git+file://localhost{tmp_path}/clone"
    if form != "git":
        succeed(sys.executable, "-c", HOOK.format(form), cwd=tmp_path / "clone")
        (target,) = (file.as_uri() for file in (tmp_path / "dist").iterdir())
    python = environment / "bin/python"
    succeed(python, *INSTALL, f"torch-ops[demo] @ {target}", cwd=tmp_path)
    # In the clone too, the command runs the installed copy.
    demo = succeed(environment / "bin/torch-ops", "demo", "--iterations=3", cwd=tmp_path / "clone")
    assert (tmp_path / "clone/demo.png").exists() and "Building its runtime" not in demo.stderr
    shutil.rmtree(tmp_path / "clone")

    result = succeed(python, "-c", EXAMPLE, cwd=tmp_path)
    assert result.stdout.startswith("torch.Size([512])")
    assert "Building its runtime" not in result.stderr
    assert str(environment) in succeed(python, "-m", "torch_ops", "doctor", cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_example_package_builds_in_isolation(tmp_path, environment):
    """The wheel of torch-ops is offered to pip, both for the build and to run with."""
    succeed("git", "clone", ROOT, "clone", cwd=tmp_path)
    succeed(sys.executable, "-c", HOOK.format("wheel"), cwd=tmp_path / "clone")
    pin = tmp_path / "constraints.txt"
    pin.write_text(f"torch=={VERSION}")
    constraints = dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"], str(pin))
    python = environment / "bin/python"
    arguments = ["--find-links", tmp_path / "dist", "clone/examples/package"]
    succeed(python, *INSTALL, *arguments, cwd=tmp_path, **constraints)
    code = "import fastops, torch; print(fastops.leaky_relu(torch.tensor(-4.0), 0.5).item())"
    result = succeed(python, "-c", code, cwd=tmp_path, PATH="", CXX="")
    assert (result.stdout, result.stderr) == ("-2.0\n", "")
