"""Hand-written `.cu` kernels, for pytest to run under the emulation (see test_emulated.py)."""

import runpy

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to
from tests.cuda.emulated import ROOT
from torch_ops._kernels.builder import current_builder

SOURCES = ROOT / "tests/handwritten/sources"


@pytest.fixture(autouse=True)
def _is_emulated():
    before = current_builder().count
    yield
    assert current_builder().count > before


def assert_same_with_gradients(function, plain, *shapes, dtype=torch.float32):
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    found, expected = function(*inputs), plain(*inputs)
    seeds = (
        [torch.randn_like(y) for y in expected] if isinstance(found, tuple) else expected.detach()
    )
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y, inputs, seeds) for y in (found, expected)))


def test_the_relu_example():
    relu = runpy.run_path(ROOT / "examples/relu/relu.py")["relu"]
    for shape in [(3, 173), (256,), (0,)]:
        assert_same_with_gradients(relu, torch.relu, shape, dtype=torch.bfloat16)


def test_the_lltm_example():
    def plain(gates, cell):
        admitted, emitted, candidate = gates.unbind(1)
        cell = cell + torch.nn.functional.elu(candidate) * admitted.sigmoid()
        return cell.tanh() * emitted.sigmoid(), cell

    gates = runpy.run_path(ROOT / "examples/lltm/lltm.py")["lltm_gates"]
    assert_same_with_gradients(gates, plain, (7, 3, 41), (7, 41))


def test_a_foreign_source_is_initialised_once_for_each_gpu():
    target = f"{SOURCES}/foreign.cu:ScaledAdd"

    @to.Library("emulated_foreign").foreign(target, "[...], [...] -> [...]")
    def scaled_add(
        x, y, scale: float, factors: list[float] = (2.0,), shifted: bool = False, offset: int = 0
    ): ...

    x, y = torch.randn(2, 300)
    counts = []
    for gpu in (0, 1, 0):
        current_builder().driver.set_gpu_of_calls(gpu)
        assert_close(scaled_add(x, y, 1.5), x + 3 * y)
        counts.append(current_builder().libraries[-1].count_initialisations())
    assert counts == [1, 2, 2]
