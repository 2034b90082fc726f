"""Hand-written and foreign CUDA: what nvcc proves alone, and then what needs a GPU."""

import ctypes
import re
import runpy
from pathlib import Path

import pytest
import torch

import torch_ops as to
from torch_ops._build import build_library
from torch_ops._core.loader import _C
from torch_ops._kernels import requests

pytestmark = pytest.mark.usefixtures("nvcc")

SOURCES = Path(__file__).parent / "sources"
EXAMPLES = Path(__file__).parents[2] / "examples"
EVERY_DTYPE = [
    *(torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float16),
    *(torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]

lib = to.Library(
    "launchers",
    sources=["sources/arithmetic.cu"],
    extra_include_paths=["sources"],
    extra_cuda_cflags=["--extended-lambda"],
    code="""
    #ifdef __CUDACC__
    #include <launch.cuh>

    template <class T>
    void total(cudaStream_t stream, View<const T, 1> x, View<T, 0> sum) {
      for_each(stream, x.size(0), [=] __device__(int64_t i) {
        torch_ops::atomic_add(sum(), x(i));
      });
    }

    __global__ void nothing() {}
    void launch_block(cudaStream_t stream, View<const float, 0>, int64_t threads, View<float, 0>) {
      nothing<<<1, threads, 0, stream>>>();
    }
    #endif
    """,
)


@lib.kernel("[...] -> [...]")
def square(x): ...


@lib.kernel("[...], [...] -> [...]")
def square_backward(x, grad_out): ...


@lib.kernel("[n] -> []", dtypes=EVERY_DTYPE)
def total(x): ...


@lib.kernel("[] -> []")
def launch_block(x, threads: int): ...


square.register_backward(square_backward)


@pytest.fixture
def build(monkeypatch):
    """Builds all of an operator's CUDA kernels, and loads them with every symbol resolved."""
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0")

    def build(op):
        specs = _C.list_kernels(op._definition, "cuda", [], 0, False)
        path = build_library(requests.build_request(specs))
        assert ctypes.CDLL(path).torch_ops_get_manifest
        return set(re.findall(r"-arch (sm_\d+)", path.read_bytes().decode("latin-1")))

    return build


def test_atomic_add_compiles_for_every_dtype(build):
    assert build(total) == {"sm_80", "sm_90"}


def test_a_foreign_source_compiles(build):
    @lib.foreign("sources/foreign.cu:Add")
    def add(x, y): ...

    assert build(add) == {"sm_80", "sm_90"}


def test_a_foreign_cuda_function_infers_shapes_without_data(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")

    @lib.foreign("sources/foreign.cu:Add")
    def inferred(x, y): ...

    x = torch.ones(2, 3, device="meta")
    assert inferred(x, x).shape == (2, 3)
    with pytest.raises(to.BuildError, match="got cpu tensors"):
        inferred(torch.ones(1), torch.ones(1))


@pytest.mark.parametrize(
    ("example", "name"),
    [
        ("relu", "relu"),
        ("lltm", "lltm_gates_backward"),
        pytest.param("relu", "relu_backward", marks=pytest.mark.slow),
        pytest.param("lltm", "lltm_gates", marks=pytest.mark.slow),
    ],
)
def test_the_examples_compile(build, example, name):
    op = runpy.run_path(EXAMPLES / example / f"{example}.py")[name]
    assert build(op) == {"sm_80", "sm_90"}


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["0", "1"])
def test_launchers_compile_with_and_without_checked_views(build, monkeypatch, debug):
    monkeypatch.setenv("TORCH_OPS_DEBUG", debug)

    @lib.kernel("[n], int64[m] -> [m]")
    def reorder(x, order): ...

    assert build(reorder) == {"sm_80", "sm_90"}


@pytest.mark.slow
def test_a_built_cuda_library_is_recognised(build, compile_library, tmp_path):
    @lib.foreign(f"{compile_library(SOURCES / 'foreign.cu', tmp_path / 'k.so')}:Add")
    def add(x, y): ...

    assert build(add) == set()  # only our host is built, and it needs no nvcc
    with pytest.raises(
        to.BuildError, match=r"got cpu tensors, but .*k\.so is taken to be for cuda"
    ):
        add(torch.ones(1), torch.ones(1))


def test_a_launcher_without_a_stream_is_an_error_at_its_line(build, tmp_path):
    (tmp_path / "k.cu").write_text(
        "#include <torch_ops/kernel.h>\nvoid step(torch_ops::View<float, 0> y) {}"
    )

    @to.Library("streamless", sources=[tmp_path / "k.cu"]).kernel(" -> float32[]")
    def step(): ...

    with pytest.raises(to.BuildError, match=r"k\.cu\(2\): error.*step\(cudaStream_t stream, View"):
        build(step)


def test_the_int32_error_names_the_cu_file():
    with pytest.raises(RuntimeError, match=r"launchers::square .*arithmetic\.cu:4.*int32"):
        square(torch.ones(3, dtype=torch.int32))


def test_cpu_tensors_for_a_cuda_kernel_are_refused():
    with pytest.raises(to.BuildError, match="launchers::square has no kernel for cpu tensors"):
        square(torch.ones(3))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", EVERY_DTYPE[1:])
def test_atomic_add_loses_no_update(dtype):
    assert total(torch.ones(200, dtype=dtype, device="cuda")).item() == 200


@pytest.mark.cuda
def test_a_failed_launch_raises_and_the_next_works():
    x = torch.ones((), device="cuda")
    with pytest.raises(RuntimeError, match="launch_block.*CUDA error: invalid"):
        launch_block(x, 100_000)
    assert launch_block(x, 32).item() == 0


@pytest.mark.cuda
def test_a_captured_graph_replays_forward_and_backward_on_new_inputs():
    x = torch.zeros(1000, device="cuda", requires_grad=True)

    def step():
        return total(x.detach()), torch.autograd.grad(square(x).sum(), x)[0]

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        summed, gradient = step()
    for value in (1, 3):
        x.detach().fill_(value)
        graph.replay()
        assert summed.item() == 1000 * value
        assert gradient.tolist() == [2 * value] * 1000
