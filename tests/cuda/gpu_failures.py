"""Tests of how CUDA kernels fail, for pytest to run under the emulation (see test_emulated.py)."""

import pytest
import torch

from tests.cuda.test_devices import gradient_of_take, shifted, take


def test_an_index_from_data_fails_a_device_assertion(capfd):
    with pytest.raises(RuntimeError, match="take.*device-side assert"):
        take(torch.ones(5).double(), torch.tensor([1, 77]))
    assert "devices::take: index 77" in capfd.readouterr().out


@pytest.mark.parametrize(("size", "by"), [(5, -1), (5, 2**40), (1_100_000, 1)])
def test_the_host_finds_an_index_that_needs_no_data(size, by):
    for _ in range(2):
        with pytest.raises(IndexError, match=rf"shifted.*\b{size}\b"):
            shifted(torch.ones(size), by)
        assert shifted(torch.ones(5), 0).tolist() == [1] * 5


def test_deterministic_mode_refuses_atomic_additions():
    torch._C._set_deterministic_algorithms(True)  # the public setter imports the compiler
    with pytest.raises(RuntimeError, match="take.* does not have a deterministic"):
        gradient_of_take(torch.tensor([1, 1]), torch.ones(2))
    torch._C._set_deterministic_algorithms(False)
    assert gradient_of_take(torch.tensor([1, 1]), torch.ones(2))[1] == 2
