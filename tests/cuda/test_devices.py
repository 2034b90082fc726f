"""What a GPU must get right. Whatever can also run on the CPU does, which tests the test."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_ops as to
from benchmarks.workloads import WORKLOADS
from tests.common import assert_close_with_gradients, workload_op
from tests.cuda.constructs import ALL_CASES

lib = to.Library("devices")
on_gpu = pytest.mark.cuda


@lib.formula
def axpy(a, x, y):
    return a * x + y


@lib.formula("[..., n], [n] -> [...]")
def dot(x, weight):
    return to.sum(x.shape[0], lambda k: x[k] * weight[k])


@lib.formula("[v], int64[n] -> [n]")
def take(table, ids):
    return lambda i: table[ids[i]]


@lib.formula("[n] -> [n]")
def shifted(x, by: int):
    return lambda i: x[i + by]


@lib.formula("[n] -> int64[n]")
def truncated(x):
    return lambda i: x[i].long()


@lib.formula("bool[n] -> bool[n]", boundary="circular")
def rotated(x):
    return lambda i: x[i - 1]


@pytest.fixture
def deterministic():
    torch._C._set_deterministic_algorithms(True)  # the public setter imports the compiler
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_match_pytorch(name, device):
    WORKLOADS[name].check(workload_op(name))


@on_gpu
@pytest.mark.parametrize("name", ALL_CASES)
def test_every_construct_gives_the_values_and_gradients_of_the_cpu(name):
    ALL_CASES[name].assert_like_cpu(ALL_CASES[name].results("cuda"))


def test_what_no_integer_holds_becomes_the_lowest(device):
    x = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1.7])
    assert truncated(x).tolist() == [-(2**63)] * 4 + [-1]


@pytest.mark.parametrize("shape", [(0,), (0, 4), (4, 0)])
def test_empty_tensors_launch_nothing_invalid(shape, device):
    x = torch.ones(shape, requires_grad=True)
    weight = torch.ones(shape[-1], requires_grad=True)
    y = dot(x, weight)
    y.backward(torch.ones_like(y))
    assert torch.equal(y, torch.zeros(shape[:-1]))
    assert torch.equal(weight.grad, torch.zeros(shape[-1]))
    assert x.grad.shape == shape


def test_more_rows_than_a_grid_axis_holds(device):
    x = torch.randint(-9, 9, (70_001, 5)).float().requires_grad_()
    weight = torch.arange(5.0, requires_grad=True)
    y = dot(x, weight)
    y.backward(torch.ones_like(y))
    assert torch.equal(y, (x * weight).sum(1))
    assert torch.equal(weight.grad, x.sum(0))


@pytest.mark.slow
def test_more_elements_than_32_bits_count(device):
    x = torch.zeros(2**31 + 9, dtype=torch.bool)
    x[-2] = True
    assert rotated(x)[-3:].tolist() == [False, False, True]
    assert rotated(x[5 :: 2**31 + 2]).tolist() == [True, False]


def test_long_sums_stay_accurate(device):
    ones = torch.ones(2**25)
    assert dot(ones, ones).item() == 2**25
    assert abs(dot(torch.full((10**7,), 0.1), ones[: 10**7]).item() - 1e6) < 10


@pytest.mark.parametrize(("size", "by"), [(5, -1), (5, 1), (5, 2**40), (3_000_000, 1)])
def test_an_index_that_needs_no_data_raises_at_the_call(size, by, device):
    x = torch.ones(size)
    for _ in range(2):
        with pytest.raises(IndexError, match=rf"shifted.*\b{size}\b"):
            shifted(x, by)
        assert torch.equal(shifted(x, 0), x)


@on_gpu
def test_an_index_from_data_fails_a_device_assertion(run_python):
    printed = run_python("""
        import os, sys, torch, torch_ops as to

        @to.Library("asserting").formula("[v], int64[n] -> [n]")
        def take(table, ids):
            return lambda i: table[ids[i]]

        try:
            take(torch.ones(5, device="cuda"), torch.tensor([1, 77], device="cuda")).cpu()
        except RuntimeError as error:
            print(error, flush=True)
    """)
    assert "device-side assert" in printed
    assert "asserting::take" in printed and "77" in printed


@on_gpu
def test_only_a_scalar_may_stay_on_the_cpu():
    x = torch.arange(4.0, device="cuda")
    scalar = torch.tensor(2.0, requires_grad=True)
    y = axpy(scalar, x, 1)
    y.sum().backward()
    assert (y.device, y.tolist(), scalar.grad.item()) == (x.device, [1, 3, 5, 7], 6)
    with pytest.raises(RuntimeError, match="axpy"):
        axpy(x, x, torch.ones(4))


def gradient_of_take(ids, seed):
    table = torch.zeros(7, requires_grad=True)
    return torch.autograd.grad(take(table, ids), table, seed)[0]


def test_repeated_indices_lose_no_update(device):
    ids = torch.randint(7, (100_000,))
    for _ in range(20):
        assert torch.equal(gradient_of_take(ids, torch.ones(100_000)).long(), ids.bincount())


@pytest.mark.usefixtures("deterministic")
def test_sums_are_deterministic(device):
    x, weight = torch.randn(3, 300_000), torch.randn(300_000)
    first = dot(x, weight)
    assert all(torch.equal(dot(x, weight), first) for _ in range(20))


@on_gpu
@pytest.mark.usefixtures("deterministic")
def test_deterministic_mode_refuses_atomic_additions():
    with torch.device("cuda"):
        ids, seed = torch.randint(7, (1000,)), torch.ones(1000)
        with pytest.raises(RuntimeError, match="take.* does not have a deterministic"):
            gradient_of_take(ids, seed)
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        assert gradient_of_take(ids, seed).sum() == 1000


@on_gpu
def test_a_kernel_waits_for_its_stream_and_the_host_does_not():
    x = torch.zeros(1000, device="cuda")
    dot(x.fill_(0), x)  # loading a kernel may synchronise
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        y = dot(x.fill_(2), x)
        assert not stream.query()
        assert y.item() == 4000


@on_gpu
def test_a_kernel_runs_on_the_device_of_its_tensors():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = torch.ones(1000, device="cuda:1", requires_grad=True)
    y = dot(x, x)
    y.backward()
    assert torch.cuda.current_device() == 0
    assert (y.device, y.item(), x.grad.sum().item()) == (x.device, 1000, 2000)


@on_gpu
def test_a_replayed_graph_sees_new_inputs_and_clears_its_sums():
    table = torch.ones(7, device="cuda", requires_grad=True)
    ids = torch.zeros(100_000, dtype=torch.int64, device="cuda")

    def step():
        taken = take(table, ids)
        total = dot(taken, taken)
        return total.detach(), torch.autograd.grad(total, table)[0]

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total, gradient = step()
    for value in (2, 3):
        table.detach().fill_(value)
        ids.fill_(value)
        graph.replay()
        assert total.item() == 100_000 * value**2
        assert gradient.tolist() == [200_000 * value * (k == value) for k in range(7)]


@lib.formula("[..., t, c], [c, d] -> [..., t, d]")
def filtered(x, weight):
    state = to.recurrence(x.shape, lambda y, t, c: 0.5 * y[t - 1, c] + x[t, c], 0)
    return state @ weight


def filtered_plainly(x, weight):
    states = itertools.accumulate(x.unbind(-2), lambda state, step: 0.5 * state + step)
    return torch.stack([*states], -2) @ weight


def normed_plainly(x, weight):
    return torch.nn.functional.layer_norm(x, x.shape[-1:]).softmax(-1) * weight[:, 0]


SCAN_PRODUCT_AND_FUSED = pytest.mark.parametrize(
    ("function", "plain"), [(filtered, filtered_plainly), (to.fuse(normed_plainly), normed_plainly)]
)


@SCAN_PRODUCT_AND_FUSED
def test_a_scan_a_product_and_a_fused_function(function, plain, device):
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(16, 40, 256), (256, 128)]]
    assert_close_with_gradients(function(*inputs), plain(*inputs), inputs, rtol=1e-3, atol=1e-3)


@on_gpu
@SCAN_PRODUCT_AND_FUSED
def test_they_can_be_captured_with_their_gradients_on_another_stream(function, plain):
    shapes = [(16, 40, 256), (256, 128)]
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]
    step = lambda f: torch.autograd.grad(f(*inputs).square().sum(), inputs)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(function)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gradients = step(function)
    inputs[0].detach().normal_()
    graph.replay()
    for found, expected in zip(gradients, step(plain)):
        torch.testing.assert_close(
            found, expected, rtol=1e-3, atol=1e-4 * expected.abs().max().item()
        )


@on_gpu
def test_a_new_thread_needs_no_context_of_its_own():
    x = torch.ones(1000, device="cuda")
    dot(x, x)  # so that the allocator has the memory, and makes no call of its own
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(dot, x, x).result().item() == 1000


@on_gpu
def test_a_formula_needs_no_toolkit_and_no_host_compiler(run_python, empty_cache):
    code = """
        import torch, torch_ops as to

        x = torch.ones(8, device="cuda", requires_grad=True)
        to.Library("bare").formula(name="cube")(lambda x: x**3)(x).sum().backward()
        print(x.grad.sum().item())
    """
    assert run_python(code, PATH="", CXX="no-such-c++", CUDA_HOME="/nowhere") == "24.0\n"


@on_gpu
def test_a_first_call_during_capture_is_captured_or_refused(run_python):
    printed = run_python("""
        import torch, torch_ops as to

        @to.Library("capturing").formula
        def triple(x):
            return 3 * x

        x = torch.ones(4, device="cuda")
        try:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = triple(x)
        except RuntimeError as error:
            print(error, error.__context__)
        else:
            x.fill_(2)
            graph.replay()
            print(y.tolist())
    """)
    assert "[6.0, 6.0, 6.0, 6.0]" in printed or "warm up" in printed
