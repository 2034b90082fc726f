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


LATE_THREAD = """
import atexit, sys, threading

import torch.distributed as dist
from torch.distributed.tensor import init_device_mesh, ones

import torch_ops as to

@to.Library("late").formula("[n] -> [n]")
def double(x):
    return lambda i: 2 * x[i]

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
x = ones(4, device_mesh=init_device_mesh("cpu", (1,)))
ending, finished = threading.Event(), threading.Event()
threading.Thread(target=lambda: ending.wait() and finished.set(), daemon=True).start()
atexit.register(lambda: print(finished.is_set()))  # the first to be registered runs last
double(x)
atexit.register(ending.set)
sys.setswitchinterval(100)  # the thread runs only if the main one gives way
"""


@pytest.mark.slow
def test_a_thread_that_waits_for_the_interpreter_gets_it_before_python_ends():
    result = python("-c", LATE_THREAD)
    assert_succeeded([result])
    assert result.stdout.split() == ["True"]
