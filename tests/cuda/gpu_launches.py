"""Tests of the launch path, for pytest to run under the emulation (see test_emulated.py)."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_ops as to
from torch_ops._build import gpus
from torch_ops._core.loader import _C
from torch_ops._kernels import cuda, requests
from torch_ops._kernels.builder import current_builder
from torch_ops._kernels.prebuilt import announce
from torch_ops._wheel import _record

lib = to.Library("launches")
emulator = current_builder()
driver = emulator.driver


def normalised(x):
    return x / x.square().sum(-1, keepdim=True).sqrt()


@pytest.fixture
def op(request):
    """One whose kernels have not been built yet."""
    factor = float(sum(map(ord, request.node.name)))
    emulator.sources.clear()
    name = f"unit_{int(factor)}"
    formula = lib.formula("[..., n] -> [..., n]", name=name)(lambda x: normalised(x) * factor)

    def check(x):
        torch.testing.assert_close(formula(x), normalised(x) * factor)

    check.formula = formula
    yield check
    driver.set_gpu_of_calls(0)


@contextlib.contextmanager
def current_context(gpu):
    device, context = ctypes.c_int(), ctypes.c_void_p()
    driver.cuDeviceGet(ctypes.byref(device), gpu)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    driver.cuCtxPushCurrent_v2(context)
    yield
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))


def test_only_the_kernel_that_a_call_needs_is_built(op):
    calls = [
        (torch.randn(3, 256), (True, True)),
        (torch.randn(5, 132), None),
        (torch.randn(3, 32), (True, False)),
        (torch.randn(3 * 256 + 1)[1:].view(3, 256), (False, False)),
        (torch.randn(3, 257), None),
    ]
    for x, form in calls:
        op(x)
        built = [("load_pack" in text, "reduce_row" in text) for text in emulator.sources]
        assert built == ([form] if form else [])
        assert not any("Index = int64_t" in text for text in emulator.sources)
        emulator.sources.clear()


def test_a_huge_size_asks_for_the_64_bit_kernel_and_a_failed_build_keeps_its_type(monkeypatch):
    def refuse(spec, text, gpu):
        raise to.BuildError(f"wide: {'Index = int64_t' in text}")

    @lib.formula("[m] -> []")
    def long_sum(x, n: int):
        return to.sum(n, lambda k: x[k % x.shape[0]])

    with monkeypatch.context() as patch, pytest.raises(to.BuildError, match="wide: True"):
        patch.setattr(emulator, "compile_for_gpu", refuse)
        long_sum(torch.ones(3), 2**31)
    assert long_sum(torch.ones(3), 5) == 5


def test_a_thread_with_no_context_gets_the_primary_one(op):
    with current_context(0):
        op(torch.randn(3, 9))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(op, torch.randn(4, 3, 9)))
    assert len(emulator.sources) == 1


def test_each_gpu_gets_its_own_module_whichever_context_is_current(op, monkeypatch):
    asked, build = [], emulator.compile_for_gpu
    monkeypatch.setattr(emulator, "compile_for_gpu", lambda *a: asked.append(a[2]) or build(*a))
    for gpu, current in [(0, 1), (1, 0), (1, 1), (0, 0), (-1, 1)]:
        driver.set_gpu_of_calls(gpu)
        with current_context(current):
            op(torch.randn(3, 9))
    assert asked == [90, 80]
    with pytest.raises(RuntimeError, match="unit_.*CUDA error: invalid device context"):
        op(torch.randn(3, 9))


def test_an_image_that_the_driver_refuses_names_a_remedy(op, monkeypatch):
    monkeypatch.setattr(emulator, "compile_for_gpu", lambda *arguments: b"junk")
    with pytest.raises(RuntimeError, match="unit_.*image is invalid.*torch_ops doctor"):
        op(torch.randn(3, 9))


def test_the_driver_names_the_gpus():
    assert (gpus.visible_gpus(), gpus.driver_version()) == ([80, 90], (12, 8))


def test_a_wheels_library_runs_its_own_plan_on_the_gpus_that_it_was_built_for(op, monkeypatch):
    def embedded_entry(spec):
        build = lambda name, text, *more: emulator.compile_for_gpu(spec, text, 0)
        monkeypatch.setattr(cuda, "build_device_code", build)
        monkeypatch.setattr(cuda, "wheel_targets", lambda: ["compute_86"])
        return emulator.entry_of(requests.build_request([spec]))

    monkeypatch.setattr(emulator, "cuda_entry", embedded_entry)
    for length in (9, 32, 256):
        op(torch.randn(3, length))
    driver.set_gpu_of_calls(1)
    with pytest.raises(RuntimeError, match="no code for sm_80.*TORCH_CUDA_ARCH_LIST"):
        op(torch.randn(3, 9))


@pytest.mark.parametrize(
    ("targets", "is_used"),
    [("sm_80 sm_90", True), ("compute_75", True), ("sm_80", False), ("sm_86 sm_90a", False)],
)
def test_a_wheel_is_passed_over_unless_every_gpu_can_run_it(op, tmp_path, targets, is_used):
    definition = op.formula._definition
    (spec,) = _C.list_kernels(definition, "cpu", ["float32"], 0, False, for_wheel=True)
    records = [
        _record("operator", definition.name, definition.fingerprint, definition.serialize()),
        _record("library", "kernels.so", "", ""),
        *(_record("gpu", target) for target in targets.split()),
        _record("formula", spec.wheel_name, *spec.reads_and_writes),
    ]
    (tmp_path / "launches.kernels").mkdir()
    (tmp_path / "launches.kernels/k.manifest").write_text(
        "".join(["torch-ops-wheel 2\n", *records])
    )
    announce("launches", tmp_path)
    with pytest.warns(UserWarning, match="it is missing" if is_used else "no code for .* sm_[89]0"):
        op(torch.randn(3, 9))
