"""Random formulas against an independent evaluation: values, two orders of gradients, tangents.

The source of a failing program is printed. Run one with `-m "" -k "kernels and cpu-SEED]"`.
"""

import contextlib

import pytest
import torch

import torch_ops as to
from tests.formulas.interpreted import interpreted
from tests.formulas.programs import random_program
from tests.formulas.reference import Undefined
from tests.formulas.trials import draw_trial
from torch_ops._build.levels import LEVELS

lib = to.Library("random_programs")
# These take an extreme of values such as 1 + tiny, which tie in float32 but not in the reference.
TIED_IN_FLOAT32 = {236}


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
def test_kernels(seed, device, monkeypatch):
    # The periods share no factor, so that every combination comes up.
    dtype = (torch.float64, torch.float32, torch.float64, torch.float32, torch.bfloat16)[seed % 5]
    dtype = torch.float64 if seed in TIED_IN_FLOAT32 else dtype
    monkeypatch.setenv("TORCH_OPS_ISA", LEVELS[(0, 0, 0, 1, 0, 1, 2)[seed % 7] % len(LEVELS)].name)
    options = {
        "exact_in": dtype if dtype == torch.bfloat16 else torch.float32,
        "repeats": seed % 3 == 1,
    }
    program = random_program(seed)
    op = program.define(lib)
    for points in (30, 3_000, 200_000):
        draw_trial(program, seed + points, points, **options).check(op, dtype, device)

    with_empty_axes = draw_trial(program, seed, 3_000, lengths=(0, 3, 0, 19), **options)
    with contextlib.suppress(Undefined):
        with_empty_axes.check(op, dtype, device)
