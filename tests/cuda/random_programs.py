"""As a script, checks the random programs with seeds in a range, at sizes that emulate quickly."""

import contextlib
import sys

import torch

import torch_ops as to
from tests.formulas.programs import random_program
from tests.formulas.reference import Undefined
from tests.formulas.trials import draw_trial

if __name__ == "__main__":
    lib = to.Library("random_programs")
    for seed in range(*map(int, sys.argv[1:])):
        print("seed", seed, flush=True)
        program = random_program(seed)
        op = program.define(lib)
        dtype = (torch.float64, torch.float32)[seed % 2]
        for points in (30, 1_000, 20_000):
            draw_trial(program, seed + points, points).check(op, dtype)
        with contextlib.suppress(Undefined, ZeroDivisionError):
            draw_trial(program, seed, 3_000, lengths=(0, 3, 0, 19)).check(op, dtype)
