"""DDP, FSDP and DTensor, on two gloo ranks that talk over loopback."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).resolve().parent

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="needs gloo")


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_two_ranks_equal_one_process(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: python(HERE / "two_ranks.py", tmp_path / "store", rank), (0, 1)))


@pytest.mark.parametrize("mode", ["ddp", pytest.param("fsdp", marks=pytest.mark.slow)])
def test_the_torchrun_example_recovers_the_conductivity(mode):
    options = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    example = HERE.parents[1] / "examples/distributed/train.py"
    printed = python(
        "-m", "torch.distributed.run", *options, "--local-addr=127.0.0.1", example, mode
    )
    losses = [float(line.split()[-1]) for line in printed.splitlines() if line.startswith("step")]
    assert losses[-1] < losses[0] / 100
