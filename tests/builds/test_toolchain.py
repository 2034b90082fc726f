"""Missing tools, failing tools, and libraries that would disturb the process."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from torch_ops._build import BuildError, BuildRequest, cuda, gpus, load_library, toolchain
from torch_ops._build.library import _recipe
from torch_ops._build.store import Store
from torch_ops._build.templates import c_comment, c_include, c_string
from torch_ops._build.toolchain import find_compiler, find_ninja


@pytest.mark.parametrize(
    ("setting", "named"), [("", r"g\+\+"), ("no-such-c++ -O1", r"no-such-c\+\+")]
)
def test_a_missing_compiler_is_named_with_the_remedy(answer, monkeypatch, tmp_path, setting, named):
    monkeypatch.setenv("CXX", setting)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match=rf"no C\+\+ compiler .*{named}.* Install GCC"):
        answer(1)


@pytest.mark.parametrize("wrapper", ["env", "ccache"])
def test_cxx_may_hold_a_wrapper(answer, monkeypatch, tmp_path, wrapper):
    if not shutil.which(wrapper):
        pytest.skip(f"needs {wrapper}")
    monkeypatch.setenv("CXX", shlex.join([wrapper, *find_compiler()]))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
    for value in (1, 2):
        (tmp_path / "v.h").write_text(f"#define VALUE {value}\n")
        assert answer("VALUE", "#include <v.h>", include_paths=[tmp_path]) == value


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang_builds_and_tracks_headers(answer, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "clang++")
    folder = tmp_path / "a b$#';é"
    folder.mkdir()
    for value in (1, 2):
        (folder / "v.h").write_text(f"#define VALUE {value}\n")
        assert answer("VALUE * __clang__", "#include <v.h>", include_paths=[folder]) == value


def test_the_environments_ninja_is_found_without_activation(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert os.access(find_ninja(), os.X_OK)


def test_only_cuda_code_needs_nvcc(answer, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert answer(1) == 1
    (tmp_path / "k.cu").touch()
    with pytest.raises(BuildError, match="no nvcc .* CUDA_HOME"):
        answer(1, sources=[tmp_path / "k.cu"])


def test_the_toolkit_is_found_behind_a_script_called_nvcc(tmp_path):
    (tmp_path / "toolkit/lib").mkdir(parents=True)
    script = tmp_path / "nvcc"
    script.write_text(f"#!/bin/sh\necho '#$ _HERE_={tmp_path}/toolkit/bin' >&2\n")
    script.chmod(0o755)
    assert f"-L{tmp_path}/toolkit/lib" in cuda.toolkit_ldflags(str(script), shared_runtime=False)


def test_a_toolkit_in_usr_leaves_the_systems_headers_in_their_order(monkeypatch):
    monkeypatch.setattr(cuda, "_toolkit", lambda nvcc: Path("/usr"))
    assert cuda.toolkit_cflags("/usr/bin/nvcc") == []


def test_without_a_gpu_the_architectures_come_from_the_list(nvcc, monkeypatch):
    monkeypatch.setattr(gpus, "visible_gpus", list)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0 9.0+PTX")
    assert cuda.architecture_flags(nvcc, []) == [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=compute_90",
        "-gencode=arch=compute_90,code=sm_90",
    ]
    assert cuda.architecture_flags(nvcc, ["-arch=sm_86"]) == []
    for setting in ("", "eight"):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", setting)
        with pytest.raises(BuildError, match="TORCH_CUDA_ARCH_LIST"):
            cuda.architecture_flags(nvcc, [])


def test_a_gpu_that_nvcc_does_not_know_gets_ptx_or_a_remedy(nvcc, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.setattr(gpus, "visible_gpus", lambda: [80, 999])
    newest = f"compute_{max(cuda.describe_nvcc(nvcc)[1])}"
    flags = [f"-gencode=arch={newest},code={newest}", "-gencode=arch=compute_80,code=sm_80"]
    assert {*cuda.architecture_flags(nvcc, [])} == {*flags}
    monkeypatch.setattr(gpus, "visible_gpus", lambda: [30])
    with pytest.raises(BuildError, match=r"nvcc .* this GPU is sm_30\. It needs CUDA 1"):
        cuda.architecture_flags(nvcc, [])


def test_pytorchs_variables_for_cuda_builds_are_followed(nvcc, monkeypatch, tmp_path):
    (source := tmp_path / "k.cu").write_text("")
    for name, value in {
        "PYTORCH_NVCC": f"env {nvcc}",
        "CUDNN_HOME": "/cudnn",
        "CUDA_INC_PATH": "/more",
        "TORCH_CUDA_ARCH_LIST": "8.0",
    }.items():
        monkeypatch.setenv(name, value)
    compiling, linking = _recipe(BuildRequest("k", sources=[source])).steps
    assert compiling.tool == [shutil.which("env"), nvcc]
    assert {"/cudnn/include", "/more"} <= {*compiling.flags}
    assert "-L/cudnn/lib64" in linking.flags


def test_nvcc_picks_its_host_compiler_unless_the_user_has(monkeypatch):
    for variable in ("CC", "CXX", "NVCC_CCBIN"):
        monkeypatch.delenv(variable, raising=False)
    assert cuda.host_compiler_flags(["/usr/bin/c++"], []) == []
    monkeypatch.setenv("CC", "ccache gcc")
    assert cuda.host_compiler_flags(["/usr/bin/c++"], []) == ["-ccbin", shutil.which("gcc")]
    monkeypatch.setenv("CXX", "/opt/g++")
    assert cuda.host_compiler_flags(["/opt/g++"], []) == ["-ccbin", "/opt/g++"]


@pytest.mark.parametrize(
    ("version", "remedy"),
    [("13.2", 'pip install "cuda-toolkit[nvcc,cccl,cudart]==13.2.*"'), ("12.8", "CUDA 12.8 and")],
)
def test_the_toolkit_to_install_is_pytorchs_release(monkeypatch, version, remedy):
    monkeypatch.setattr(toolchain, "pytorch_cuda_version", lambda: version)
    assert remedy in toolchain.nvcc_remedy()


def test_a_syntax_error_names_its_line_and_is_not_cached(answer, tmp_path, empty_cache):
    source = tmp_path / "k.cpp"
    source.write_text("\nint value() { return 1 +; }")
    with pytest.raises(BuildError, match=f"could not build demo::f:\n(.|\n)*{source}:2") as failure:
        answer("value()", "int value();", sources=[source], subject="demo::f")
    assert "-fwrapv" not in str(failure.value)
    assert [path.name for path in Store(empty_cache).folder.iterdir()] == ["building"]
    source.write_text("int value() { return 1; }")
    assert answer("value()", "int value();", sources=[source]) == 1


def test_a_missing_source_is_named(answer, tmp_path):
    with pytest.raises(BuildError, match="cannot read .*absent.cpp: No such file"):
        answer(1, sources=[tmp_path / "absent.cpp"])


def test_an_undefined_symbol_is_reported_at_load_even_to_a_lazy_loader(empty_cache):
    text = 'extern "C" int nowhere();\n__attribute__((used)) int f() { return nowhere(); }'
    with pytest.raises(BuildError, match="undefined symbol: nowhere"):
        load_library(
            BuildRequest("k", {"k.cpp": text}), lambda path: ctypes.CDLL(path, os.RTLD_LAZY)
        )


@pytest.mark.parametrize(
    ("misdeed", "message"),
    [("kill -9 $$", "killed or ran out of memory"), (r"printf 'caf\351'; exit 1", r"caf\\xe9")],
)
def test_a_compiler_that_misbehaves_gives_a_build_error(answer, compiler, misdeed, message):
    compiler.write(before=misdeed)
    with pytest.raises(BuildError, match=message):
        answer(1)


@pytest.mark.parametrize("kind", ["kernel", "extension"])
def test_two_versions_keep_their_own_code_and_statics(answer, kind):
    def count(step):
        prelude = f"template <class T> T next() {{ static T count; return count += {step}; }}"
        return answer("next<int>()", prelude, kind=kind)

    assert [count(1), count(10), count(1), count(10)] == [1, 10, 2, 20]


def test_fast_math_does_not_reach_the_process(answer):
    startup = subprocess.check_output(
        [*find_compiler(), "-print-file-name=crtfastmath.o"], text=True
    )
    assert answer(1, cflags=["-ffast-math"], ldflags=["-ffast-math"]) == 1
    assert answer(2, ldflags=[startup.strip()]) == 2
    assert sys.float_info.min / 2 > 0


@pytest.mark.parametrize("text", ["*/ {{ x }} %s", "ends with \\", "a\\ \nb??/", 'é"\r\n\0x'])
def test_awkward_text_changes_no_generated_logic(answer, text):
    prelude = f"{c_comment(text)}\nconst char text[] = {c_string(text)};"
    assert answer("sizeof(text) - 1", prelude) == len(text.encode())


def test_a_path_that_cannot_be_included_is_refused():
    with pytest.raises(ValueError, match="cannot include"):
        c_include('a"b.h')
