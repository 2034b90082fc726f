"""`python -m torch_ops`."""

import os
import re
from pathlib import Path

import pytest

from torch_ops.__main__ import main
from torch_ops._build import BuildError
from torch_ops._cli import cuda_doctor


def test_the_cache_is_listed_and_cleared(answer, capsys):
    answer(1, subject="demo::first")
    answer(2, subject="demo::second")
    assert main(["cache", "list"]) == 0
    assert re.search(
        r"demo::second\n.*demo::first\n2 entries, .* of 2.0 GB", capsys.readouterr().out
    )
    assert main(["cache", "clear"]) == main(["cache", "list"]) == 0
    assert re.match(r"Removed 2 entries.*\n0 entries", capsys.readouterr().out)


def test_the_doctor_passes_a_working_toolchain(capsys):
    assert main(["doctor"]) == 0
    assert re.search(r"ok +trial build", capsys.readouterr().out)


@pytest.mark.usefixtures("nvcc")
def test_the_doctor_builds_for_cuda():
    assert (
        "; built for sm_" in cuda_doctor.formulas() and "; built for sm_" in cuda_doctor.sources()
    )


@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize(
    ("check", "gpu", "driver", "pytorch", "said"),
    [
        ("gpus", 90, (12, 4), "13.0", "PyTorch needs CUDA 13.0. Upgrade the driver"),
        ("gpus", 90, (13, 0), None, "for the CPU alone. Install one for CUDA"),
        (
            "formulas",
            90,
            (11, 8),
            "11.8",
            "newer than the driver, .* install the compiler of CUDA 11.8",
        ),
        ("formulas", 35, (99, 0), "13.0", "this GPU is sm_35. It needs CUDA 11"),
        (
            "sources",
            90,
            (99, 0),
            "99.0",
            "PyTorch was built with CUDA 99.0, .* Install the toolkit",
        ),
    ],
)
def test_the_doctor_names_each_mismatch_of_cuda(monkeypatch, check, gpu, driver, pytorch, said):
    monkeypatch.setattr(cuda_doctor, "visible_gpus", lambda: [gpu])
    monkeypatch.setattr(cuda_doctor, "driver_version", lambda: driver)
    monkeypatch.setattr(cuda_doctor, "pytorch_cuda_version", lambda: pytorch)
    with pytest.raises(BuildError, match=said):
        getattr(cuda_doctor, check)()


def test_the_doctor_gives_a_fix_for_each_lack(capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-c++")
    monkeypatch.setenv("TORCH_OPS_CACHE_DIR", os.devnull)
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert re.search(r"FAILED compiler .*no-such-c\+\+.* Install GCC", output)
    assert re.search(r"FAILED cache .* Set TORCH_OPS_CACHE_DIR", output)


def test_the_runtime_is_named(capsys):
    assert main(["runtime"]) == 0
    assert Path(capsys.readouterr().out.strip()).is_file()


def test_an_unknown_argument_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["cache", "clear", "--everything"])
    assert "unrecognized arguments: --everything" in capsys.readouterr().err
