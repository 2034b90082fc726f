"""The emitted CUDA source, run on the CPU by emulation/."""

import functools
import re
import shutil

import pytest
import torch

from tests.cuda import emulated
from tests.cuda.constructs import ALL_CASES, CASES, WORKLOAD_CASES
from tests.formulas.programs import FIRST_WITH_PRODUCTS, FIRST_WITH_STATE

pytestmark = pytest.mark.skipif(shutil.which("g++") is None, reason="the emulation needs GCC")
CHECKED_MODES = ("races", "sanitized", "sanitized-64-bit")


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=() if is_quick else pytest.mark.slow)


def assert_passes(mode, module, *arguments):
    status, printed = emulated.run(mode, module, *arguments)
    assert status == 0, printed[-10_000:]
    assert re.search(r"emulated [1-9]\d* kernels", printed), printed[-10_000:]


@pytest.fixture(scope="module")
def emulated_results(tmp_path_factory):
    @functools.cache
    def results(mode, of_workloads):
        file = tmp_path_factory.mktemp("emulated") / "results.pt"
        names = WORKLOAD_CASES if of_workloads else CASES
        assert_passes(mode, "tests.cuda.constructs", file, *names)
        return torch.load(file)

    return results


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        slow_unless(mode == ("sanitized" if name in WORKLOAD_CASES else "races"), mode, name)
        for mode in CHECKED_MODES
        for name in ALL_CASES
    ],
)
def test_values_and_gradients_are_those_of_the_cpu(mode, name, emulated_results):
    ALL_CASES[name].assert_like_cpu(emulated_results(mode, name in WORKLOAD_CASES)[name])


@pytest.mark.parametrize(
    ("mode", "first", "end"),
    [
        ("sanitized", 0, 2),
        *(slow_unless(False, CHECKED_MODES[k % 3], 10 * k + 2, 10 * k + 12) for k in range(6)),
        ("races", FIRST_WITH_STATE + 1, FIRST_WITH_STATE + 2),
        *(
            slow_unless(False, mode, FIRST_WITH_STATE + 10 * k + 2, FIRST_WITH_STATE + 10 * k + 12)
            for k, mode in enumerate(CHECKED_MODES)
        ),
        slow_unless(False, "sanitized", FIRST_WITH_PRODUCTS, FIRST_WITH_PRODUCTS + 7),
    ],
)
def test_random_programs_match_their_reference(mode, first, end):
    assert_passes(mode, "tests.cuda.random_programs", first, end)


def test_faults_and_launches():
    assert_passes(
        "plain", "pytest", "-q", "tests/cuda/gpu_failures.py", "tests/cuda/gpu_launches.py"
    )


def test_linear_rows():
    assert_passes("plain", "pytest", "-q", "tests/formulas/test_linear_rows.py", "-m", "not cuda")


def test_hand_written_kernels():
    assert_passes("sanitized", "pytest", "-q", "tests/cuda/gpu_handwritten.py")


@pytest.mark.slow
def test_the_tests_of_a_gpu_that_need_no_streams():
    assert_passes("fast", "pytest", "-q", "tests/cuda/test_devices.py", "-m", "not cuda")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "case", "old", "new", "report"),
    [
        ("races", "resample", "Add::atomic(", "update<Add>(", "data race"),
        ("races", "rows-registers", "if (is_in_row", "if (true", "data race"),
        ("races", "rows-split", "tile.enters_phase(1)", "true", "data race"),
        ("fast", "heat", "store(", "Add::atomic(", "without asking the host"),
        ("sanitized", "heat-packs", "load_pack<4>(", "load_pack<4>(1 + ", "misaligned address"),
        ("sanitized", "wave", "= in_range(", "= true || in_range(", "heap-buffer-overflow"),
        ("sanitized", "large_indices", "uint64_t(", "int32_t(", "signed integer overflow"),
    ],
)
def test_the_emulation_catches_a_broken_kernel(mode, case, old, new, report):
    status, printed = emulated.run(mode, "tests.cuda.sabotage", case, old, new)
    assert status != 0
    assert report in printed
