"""What NVRTC, nvcc and NVIDIA's headers prove about formulas with no GPU."""

import ctypes
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import torch

import torch_ops as to
from tests.common import workload_op
from tests.cuda.constructs import CASES, WORKLOAD_SHAPES, primitives, rows, stages
from tests.cuda.emulated import ROOT
from tests.formulas.programs import random_program
from torch_ops._build import build_library, device, gpus
from torch_ops._build.cuda import toolkit_cflags
from torch_ops._build.nvrtc import Nvrtc, find_nvrtc
from torch_ops._build.store import Store
from torch_ops._core.loader import _C
from torch_ops._kernels import cuda, requests
from torch_ops._kernels.builder import Builder, building_with

ALL_DTYPES = ["float32", "float64", "float16", "bfloat16"]
EXAMPLES = sorted((ROOT / "examples" / "formulas").glob("*.py"))
TARGETS = ("sm_80", "sm_90", "sm_120")


@pytest.fixture
def only_nvrtc(monkeypatch, tmp_path):
    """As on a machine that has PyTorch's wheels, and no toolkit or host compiler."""
    if find_nvrtc() is None:
        pytest.skip("needs NVRTC")
    for variable in ("PATH", "CUDA_HOME", "CXX"):
        monkeypatch.setenv(variable, str(tmp_path))


def kernels_of(ops, dtypes, order=1, jvp=False):
    return [s for op in ops for s in _C.list_kernels(op._definition, "cuda", dtypes, order, jvp)]


def source_of(specs, is_narrow=True):
    kernels = [
        (f"{name}_{k}", re.sub(rf"\b{name}\b", f"{name}_{k}", code))
        for k, spec in enumerate(specs)
        for name, code in _C.LaunchPlan(spec).kernels
    ]
    return cuda.device_source("many", kernels, is_narrow)


def assert_builds(specs, targets=TARGETS, is_narrow=True):
    source = source_of(specs, is_narrow)
    for target in targets:
        cubin = device.build_device_code("many", source, target)
        assert cubin.startswith(b"\x7fELF")
        assert f"-arch {target} ".encode() in cubin or b"-arch " not in cubin  # CUDA 12 omits it
    return source


@pytest.mark.usefixtures("only_nvrtc")
@pytest.mark.parametrize(
    ("target", "is_narrow"),
    [
        ("sm_90", True),
        *(pytest.param(target, True, marks=pytest.mark.slow) for target in ("sm_80", "sm_120")),
        pytest.param("sm_75", False, marks=pytest.mark.slow),
    ],
)
def test_every_construct_builds_forward_and_backward(target, is_narrow):
    ops = dict.fromkeys(case.op for case in CASES.values())
    specs = kernels_of(ops, ["float32"]) + kernels_of([stages], ["float16", "bfloat16"], order=0)
    source = assert_builds(specs, [target], is_narrow)
    for piece in (
        *("for_each_point", "for_each_term", "enters_phase", "for_each_step", "reduce_row"),
        *("#pragma unroll", "Add::atomic", "update<", "load_pack", "store_pack", "wrap_shifted"),
        *("assert_fault", "__device__ const float", "Half", "BFloat16"),
    ):
        assert piece in source


@pytest.mark.usefixtures("only_nvrtc")
def test_a_kernel_is_built_once_for_each_gpu_and_a_newer_one_gets_ptx(empty_cache):
    source = source_of(kernels_of([rows], ["bfloat16"], order=0))
    images = [cuda.build_for_gpu("rows", source, gpu) for gpu in (80, 120, 80, 999)]
    assert b"-arch sm_80 " in images[0] and b"-arch sm_120 " in images[1]
    assert images[2] == images[0] and len(list(Store(empty_cache).entries())) == 3
    assert b".target sm_1" in images[3] and b"cvt.rn.bf16x2.f32" in images[3]
    with pytest.raises(to.BuildError, match=r"NVRTC .* sm_35\. It needs CUDA 11"):
        cuda.build_for_gpu("rows", source, 35)
    with pytest.raises(to.BuildError, match=r"could not build rows with NVRTC(.|\n)*nonsense"):
        cuda.build_for_gpu("rows", "nonsense", 80)


def test_nvcc_builds_the_source_where_there_is_no_nvrtc(nvcc, monkeypatch):
    monkeypatch.setattr(device, "find_nvrtc", lambda: None)
    source = workload_op("rms_norm").source("cuda", torch.bfloat16)
    assert b"-arch sm_90 " in cuda.build_for_gpu("rms_norm", source, 90)
    monkeypatch.setenv("CUDA_HOME", "/nowhere")
    with pytest.raises(to.BuildError, match=r"neither NVRTC.*cuda-toolkit\[nvrtc\]==\d+\.\d\.\*"):
        cuda.build_for_gpu("rms_norm", source, 90)


@pytest.mark.slow
@pytest.mark.usefixtures("only_nvrtc")
def test_every_primitive_builds_in_every_dtype_to_second_order():
    assert_builds(kernels_of([primitives], ["float64"], order=2))
    assert_builds(kernels_of([primitives], ["float16", "bfloat16"], order=0, jvp=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOAD_SHAPES)
def test_a_workload_spills_no_register(name, nvcc, tmp_path):
    source = source_of(kernels_of([workload_op(name)], ALL_DTYPES))
    (tmp_path / "kernel.cu").write_text(source)
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    flags = ["-std=c++17", "-fmad=false", f"-I{to.include_path()}", "-Xptxas=-v", *targets]
    command = [nvcc, *flags, "-Werror=all-warnings", "-fatbin", "kernel.cu"]
    report = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    assert len(local_bytes) >= 3 * 2 * source.count("__global__")
    assert set(local_bytes) == {"0"}


@pytest.mark.slow
@pytest.mark.usefixtures("only_nvrtc")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_builds(example):
    ops = [op for op in runpy.run_path(str(example)).values() if isinstance(op, to.Op)]
    assert_builds(kernels_of(ops, ["float32"]), ["sm_90"])


@pytest.mark.slow
@pytest.mark.usefixtures("only_nvrtc")
@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs_build(first):
    lib = to.Library("random_builds")
    ops = [random_program(seed).define(lib) for seed in range(first, first + 10)]
    assert_builds(kernels_of(ops, ["float32"]), ["sm_90"])


def test_a_wheels_library_holds_its_device_code_and_links_nothing_of_cuda(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0+PTX")
    path = build_library(requests.build_request(kernels_of([workload_op("mish")], ["float32"], 0)))
    _C.load_kernels(str(path))  # binds every symbol at once
    content = path.read_bytes()
    assert set(re.findall(rb"-arch (sm_\d+)", content)) == {b"sm_80", b"sm_90"}
    assert b".target sm_90" in content and b"cudart" not in content


def test_the_drivers_functions_are_those_that_nvidia_declares(nvcc, tmp_path):
    """Each symbol must be the one that cuda.h links a call to, and take the same parameters."""
    header = Path(to.include_path(), "torch_ops/detail/launch/driver.h").read_text()
    functions = re.findall(r'^  Function<(.*)> \w+\{"(\w+)"\};', header, re.MULTILINE)
    constants = re.findall(r"\b(k[A-Z]\w+) = (\d+)", header)
    names = {
        "kMajor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
        "kMinor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
        "kInvalidImage": "CUDA_ERROR_INVALID_IMAGE",
        "kUnsupportedPtx": "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        "kCaptureUnsupported": "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
    }
    lines = ['#include "plain_types.h"']
    lines += [f"static_assert({names[name]} == {number});" for name, number in constants]
    for parameters, symbol in functions:
        name = symbol.removesuffix("_v2")
        lines.append(f'static_assert(std::string_view(SYMBOL({name})) == "{symbol}");')
        lines.append(f"static_assert(std::is_same_v<Plain<decltype({name})>, int({parameters})>);")
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    flags = ["-std=c++17", "-fsyntax-only", *toolkit_cflags(nvcc), f"-I{Path(__file__).parent}"]
    subprocess.run(["c++", *flags, "check.cpp"], cwd=tmp_path, check=True)
    assert len(functions) == header.count('{"cu') and len(constants) == len(names)


class CudaForCpu(Builder):
    def build(self, spec):
        _C.add_kernel(spec.key, self.cuda_entry(spec.on("cuda")))


@pytest.mark.skipif(gpus.driver_version() is not None, reason="needs a machine where launches fail")
def test_a_launch_with_no_driver_says_so():
    @to.Library("unlaunchable").formula
    def stranded(x):
        return x + 0.271828

    for _ in range(2):
        with (
            building_with(CudaForCpu()),
            pytest.raises(RuntimeError, match=r"stranded.*CUDA error: no NVIDIA driver"),
        ):
            stranded(torch.ones(5))
    assert stranded(torch.ones(0)).shape == (0,)


@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")
def test_pytorch_has_its_own_nvrtc_and_the_function_that_gives_its_current_stream():
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cuda.so"))
    assert hasattr(library, "aoti_torch_get_current_cuda_stream")
    assert Nvrtc(find_nvrtc()).version[0] == int(torch.version.cuda.partition(".")[0])
