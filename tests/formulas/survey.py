"""Checks the random programs of many seeds, and counts the trials that it has to drop.

    python -m tests.formulas.survey interpreter 0 5000
    python -m tests.formulas.survey kernels 0 500
    python -m tests.formulas.survey tailored 0 200
    python -m tests.formulas.survey kernels 100000 100100    # scans and recurrences
    python -m tests.formulas.survey kernels 200000 200100    # matrix products

Each program that fails is printed as source, with the first pass that is wrong.
"""

import argparse
import os
import traceback
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

import torch

import torch_ops as to
from tests.formulas.interpreted import Schedule, interpreted, program_of
from tests.formulas.programs import FIRST_WITH_PRODUCTS, FIRST_WITH_STATE, random_program
from tests.formulas.trials import LENGTHS, draw_trial
from torch_ops._build.levels import LEVELS

lib = to.Library("random_programs")


def in_the_interpreter(seed, device=None):
    program = random_program(seed)
    lengths = (0, 1) if program.has_state and seed % 10 == 0 else (1, 2, 3, 4, 5)
    has_products = seed >= FIRST_WITH_PRODUCTS
    trial = draw_trial(
        program, seed, 500 if has_products else 150, lengths, batches=(), exact_in=torch.float64
    )
    traced = program_of(program.define(lib), program.function(to), program.boundary)
    check = lambda schedule: trial.check(interpreted(traced, trial.sizes, schedule))

    def fails(schedule):
        try:
            check(schedule)
        except (AssertionError, RuntimeError):
            return True
        return False

    tile_rows = ((2, 1, 3, 2, 2) if has_products else (0, 0, 0, 0, 2))[seed % 5]
    schedule = Schedule(device or ("cpu", "cpu", "cuda")[seed % 3], seed % 2 == 1, tile_rows)
    try:
        yield check(schedule)
    except (AssertionError, RuntimeError) as error:
        wrong = schedule.first_wrong_pass(traced, fails)
        message = f"the first wrong pass for {schedule.device} is {wrong}: {error}"
        raise AssertionError(
            message if str(program) in message else f"{message}\n{program}"
        ) from error


def as_kernels(seed, device, points, can_raise):
    # The periods share no factor, so that every combination comes up.
    dtype = (torch.float64, torch.float32, torch.float64, torch.float32, torch.bfloat16)[seed % 5]
    level = LEVELS[(0, 0, 0, 1, 0, 1, 2)[seed % 7] % len(LEVELS)]
    threads = (2, 1, 3, 8)[seed % 4]
    # Inputs use all the bits of their dtype: products of shorter ones are exact, fused or not.
    options = {"exact_in": dtype, "repeats": seed % 3 == 1}
    program = random_program(seed)
    op = program.define(lib)
    # The reference takes a recurrence one element at a time.
    lengths = (1, 2, 3, 7) if program.has_state else LENGTHS
    trials = [draw_trial(program, seed + count, count, lengths, **options) for count in points]
    # With every size above a vector's, each loop has an interior and each sum fills its lanes.
    lengths = (5, 17, 19) if program.has_state else (17, 19, 33, 40)
    trials.append(draw_trial(program, seed, points[-1], lengths, **options))
    trials.append(draw_trial(program, seed, 3_000, lengths=(0, 3, 0, 19), **options))
    if seed >= FIRST_WITH_PRODUCTS:
        # Around the fewest terms and rows, the least work, one tile, and one run of terms.
        draws = [(7, 8, 200), (63, 64, 65, 66), (9, 256, 257, 520, 600), (9, 17, 1024, 1025, 2100)]
        most = 20 * points[-1]
        trials += [
            draw_trial(program, seed, most, lengths, ((2,), (2, 1, 2)), **options)
            for lengths in draws
        ]
    for trial in trials:
        with mock.patch.dict(os.environ, TORCH_OPS_ISA=level.name):
            try:
                dropped = trial.check(op, dtype, device, threads, can_raise)
            except AssertionError:
                # This raises instead if a pass is wrong even for small tensors.
                list(in_the_interpreter(seed, torch.device(device).type))
                raise
        yield dropped


def as_tailored_kernels(seed, device):
    """Even seeds have permuted tensors, and odd ones short sizes in a call that is large."""
    dtype = (torch.float64, torch.float32, torch.float32)[seed % 3]
    options = {"exact_in": dtype, "repeats": seed % 5 == 1, "permuted": seed % 4 != 1}
    program = random_program(seed)
    op = program.define(lib, name=f"{program.name}_following_input", layout="input")
    if program.has_state:
        trials = [draw_trial(program, seed, 3_000, (2, 3, 5, 7), **options)]
    elif seed % 2 == 0:
        draws = [(3_000, (2, 3, 5, 7, 17)), (200_000, (17, 19, 33, 40, 67))]
        trials = [draw_trial(program, seed, *draw, **options) for draw in draws]
    else:
        lengths = (1, 2, 3, 4) if program.outputs[0].batched else (1, 2, 3, 33_000)
        trials = [draw_trial(program, seed, 1_000_000, lengths, [(33_000,)], **options)]
    for trial in trials:
        yield trial.check(op, dtype, device, threads=(2, 1, 3)[seed // 2 % 3], can_raise=False)


@dataclass
class Survey:
    most_dropped: float  # as a share of the trials
    trials: int = 0
    dropped: Counter = field(default_factory=Counter)
    failed: list[int] = field(default_factory=list)

    def run(self, check, seeds, verbose):
        """`check(seed)` yields for each of its trials the reason for dropping it, or None."""
        for seed in seeds:
            if verbose:
                print("seed", seed, flush=True)
            try:
                for reason in check(seed):
                    self.trials += 1
                    self.dropped.update([reason] if reason else [])
            except Exception as error:
                self.failed.append(seed)
                is_mismatch = isinstance(error, AssertionError)
                details = (
                    error if is_mismatch else f"{traceback.format_exc()}{random_program(seed)}"
                )
                print(f"seed {seed} failed: {details}\n", flush=True)
        return self

    def __str__(self):
        reasons = "".join(f"; {count} for {why}" for why, count in self.dropped.most_common())
        return f"{self.dropped.total()} of {self.trials} trials dropped{reasons}"

    def assert_passed(self):
        assert not self.failed, f"these seeds failed: {self.failed}"
        assert self.dropped.total() <= self.most_dropped * self.trials, str(self)


def survey_in_the_interpreter(seeds, verbose=False):
    # One trial in ten of a scan or a recurrence may have empty sizes, at which many rightly raise.
    return Survey(most_dropped=0.1 if seeds[0] >= FIRST_WITH_STATE else 0.02).run(
        in_the_interpreter, seeds, verbose
    )


def survey_as_kernels(
    seeds, device="cpu", points=(30, 3_000, 200_000), can_raise=True, verbose=False
):
    # One trial in five is drawn with empty sizes, at which many programs rightly raise.
    survey = Survey(most_dropped=0.15 if can_raise else 0.25)
    return survey.run(lambda seed: as_kernels(seed, device, points, can_raise), seeds, verbose)


def survey_as_tailored_kernels(seeds, device="cpu", verbose=False):
    survey = Survey(most_dropped=0.15)
    return survey.run(lambda seed: as_tailored_kernels(seed, device), seeds, verbose)


if __name__ == "__main__":
    ways = {
        "interpreter": survey_in_the_interpreter,
        "kernels": survey_as_kernels,
        "tailored": survey_as_tailored_kernels,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("way", choices=ways)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, help="the seed after the last")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each seed as it starts")
    arguments = parser.parse_args()
    survey = ways[arguments.way](range(arguments.first, arguments.end), verbose=arguments.verbose)
    print(survey)
    survey.assert_passed()
