"""What nvcc and the loader prove about formulas with no GPU."""

import ctypes
import re
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import torch_ops as to
from tests.cuda.constructs import CASES, WORKLOAD_CASES, primitives, stages
from tests.cuda.emulated import ROOT, cuda_request_for_cpu
from tests.formulas.programs import random_program
from torch_ops._build import build_library
from torch_ops._core.loader import _C
from torch_ops._kernels import requests
from torch_ops._kernels.builder import Builder, building_with

ALL_DTYPES = ["float32", "float64", "float16", "bfloat16"]
EXAMPLES = sorted((ROOT / "examples" / "formulas").glob("*.py"))


@pytest.fixture(autouse=True)
def _two_architectures(nvcc, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0")


def kernels_of(ops, dtypes, order=1, jvp=False):
    return [s for op in ops for s in _C.list_kernels(op._definition, "cuda", dtypes, order, jvp)]


def assert_builds_and_loads(specs):
    request = requests.build_request(specs)
    strict = [*request.cuda_cflags, "-Werror=all-warnings"]
    path = build_library(replace(request, cuda_cflags=strict))
    _C.load_kernels(str(path))  # binds every symbol at once
    assert set(re.findall(rb"-arch (sm_\d+)", path.read_bytes())) == {b"sm_80", b"sm_90"}
    return request.generated["kernel.cu"]


def test_every_construct_builds_and_loads_forward_and_backward():
    ops = dict.fromkeys(case.op for case in CASES.values())
    source = assert_builds_and_loads(
        kernels_of(ops, ["float32"]) + kernels_of([stages], ["float16", "bfloat16"], order=0)
    )
    for piece in (
        *("over_points", "Fastest::Points", "Fastest::Terms", "enters_phase", "for_each_step"),
        *("#pragma unroll", "Add::atomic", "update<", "launch.zero", "launch.workspace"),
        *("assert_fault", "HostCheck", "__device__ const float", "Half", "BFloat16"),
    ):
        assert piece in source


@pytest.mark.slow
def test_every_primitive_builds_in_every_dtype_to_second_order():
    assert_builds_and_loads(kernels_of([primitives], ["float64"], order=2))
    assert_builds_and_loads(kernels_of([primitives], ["float16", "bfloat16"], order=0, jvp=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOAD_CASES)
def test_a_workload_builds_and_spills_no_register(name, nvcc, tmp_path):
    source = assert_builds_and_loads(kernels_of([WORKLOAD_CASES[name].op], ALL_DTYPES))
    (tmp_path / "kernel.cu").write_text(source)
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    flags = ["-std=c++17", "-fmad=false", f"-I{to.include_path()}", "-Xptxas=-v", *targets]
    report = subprocess.check_output(
        [nvcc, *flags, "-fatbin", "kernel.cu"], cwd=tmp_path, stderr=subprocess.STDOUT, text=True
    )
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    assert len(local_bytes) >= 3 * 2 * 2 * source.count("__global__")
    assert set(local_bytes) == {"0"}


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_builds(example):
    ops = [op for op in runpy.run_path(str(example)).values() if isinstance(op, to.Op)]
    assert_builds_and_loads(kernels_of(ops, ["float32"]))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs_build(first):
    lib = to.Library("random_builds")
    ops = [random_program(seed).define(lib) for seed in range(first, first + 10)]
    assert_builds_and_loads(kernels_of(ops, ["float32"]))


class CudaForCpu(Builder):
    def request(self, spec):
        return cuda_request_for_cpu(spec)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where launches fail")
def test_a_failed_launch_raises_with_the_words_of_cuda(monkeypatch):
    @to.Library("unlaunchable").formula
    def stranded(x):
        return x + 0.271828

    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    for _ in range(2):
        with (
            building_with(CudaForCpu()),
            pytest.raises(RuntimeError, match=r"stranded.*CUDA error: \w+"),
        ):
            stranded(torch.ones(5))
    assert stranded(torch.ones(0)).shape == (0,)


@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")
def test_pytorch_has_the_function_that_gives_its_current_stream():
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cuda.so"))
    assert hasattr(library, "aoti_torch_get_current_cuda_stream")
