"""Random formulas against an independent evaluation: values, two orders of gradients, tangents.

The source of a failing program is printed. Run one with `-m "" -k "kernels and [SEED]"`.
"""

import contextlib

import pytest
import torch

import torch_ops as to
from tests.formulas.interpreted import interpreted
from tests.formulas.programs import random_program
from tests.formulas.reference import Undefined
from tests.formulas.trials import draw_trial

lib = to.Library("random_programs")


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.slow) for s in range(quick, slow))]


def check_interpreter(seed):
    program = random_program(seed)
    trial = draw_trial(program, seed, points=150, lengths=(1, 2, 3, 4, 5), batched=False)
    function = program.function(to)
    trial.check(interpreted(program.define(lib), function, program.boundary, trial.sizes))


@pytest.mark.parametrize("fifty", seeds(quick=6, slow=60))
def test_derivatives_in_the_interpreter(fifty):
    for seed in range(50 * fifty, 50 * fifty + 50):
        check_interpreter(seed)


@pytest.mark.parametrize("seed", seeds(quick=14, slow=500))
def test_kernels(seed, device):
    program = random_program(seed)
    op = program.define(lib)
    dtype = (torch.float64, torch.float32)[seed % 2]
    for points in (30, 3_000, 200_000):
        draw_trial(program, seed + points, points).check(op, dtype, device)

    with_empty_axes = draw_trial(program, seed, 3_000, lengths=(0, 3, 0, 19))
    with contextlib.suppress(Undefined, ZeroDivisionError):
        with_empty_axes.check(op, dtype, device)
