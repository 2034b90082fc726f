"""DDP, FSDP and DTensor, on two ranks."""

from pathlib import Path

import pytest
import torch

from tests.gloo import ROOT, assert_succeeded, on_ranks, python, torchrun

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="needs gloo")


def test_two_ranks_equal_one_process(tmp_path):
    script = Path(__file__).with_name("two_ranks.py")
    assert_succeeded(on_ranks(2, lambda rank: python(script, tmp_path / "store", rank)))


@pytest.mark.parametrize(
    "command", ["train.py ddp", "solver.py", pytest.param("train.py fsdp", marks=pytest.mark.slow)]
)
def test_a_torchrun_example_recovers_the_conductivity(command):
    example, *arguments = command.split()
    result = torchrun(ROOT / "examples/distributed" / example, *arguments)
    assert_succeeded([result])
    steps = [line for line in result.stdout.splitlines() if line.startswith("step")]
    losses = [float(line.split()[-1]) for line in steps]
    assert losses[-1] < losses[0] / 100
