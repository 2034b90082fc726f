"""Random formulas against an independent evaluation: values, two orders of gradients, tangents.

The source of a failing program is printed. `survey.py` runs any range of seeds as a script.
"""

import pytest

from tests.formulas.expressions import MOTIFS
from tests.formulas.idioms import IDIOMS
from tests.formulas.products import PRODUCT_MOTIFS
from tests.formulas.programs import FIRST_WITH_PRODUCTS, FIRST_WITH_STATE, random_program
from tests.formulas.state import STATE_MOTIFS
from tests.formulas.survey import (
    survey_as_kernels,
    survey_as_tailored_kernels,
    survey_in_the_interpreter,
)

# Besides every motif, these have caught a wrong number: 3 and 9 a row past the end of a scatter,
# 16 a NaN behind a linear stage, 60 and 77 a sum that differed from itself, 78 and 95 the gradient
# of an extreme of sums. 342 crashed GCC under SSE2.
QUICK_KERNELS = [(0, 2, 3, 9, 13, 14), (16, 42, 60, 77, 78, 95, 342)]
QUICK_IDIOMS = (8, 30, 59, 63, 85, 147)
WITH_STATE = range(FIRST_WITH_STATE, FIRST_WITH_STATE + 2000)
# 131 and 266 have caught a wrong number: a scan that started from a recurrence.
QUICK_WITH_STATE = tuple(WITH_STATE[k] for k in (131, 266, 1))

# These have caught a wrong plan: 757 never ended, 1057 and 1534 kept only the last term of a sum
# inside a step on CUDA, and the others added to finished steps.
ONCE_MISPLANNED = tuple(WITH_STATE[k] for k in (479, 507, 757, 1057, 1136, 1534))

WITH_PRODUCTS = range(FIRST_WITH_PRODUCTS, FIRST_WITH_PRODUCTS + 1000)
# Each motif, and some whose tiles could once not be ordered.
QUICK_WITH_PRODUCTS = (
    *WITH_PRODUCTS[: 2 * len(PRODUCT_MOTIFS)],
    *(WITH_PRODUCTS[k] for k in (113, 118, 174, 187)),
)


def slow(first, end, step):
    return [
        pytest.param(range(k, k + step), marks=pytest.mark.slow) for k in range(first, end, step)
    ]


def first_and_last(seeds):
    return f"{seeds[0]}-{seeds[-1]}"


def assert_passed(survey, capsys):
    with capsys.disabled():
        print(f" {survey} ", end="")
    survey.assert_passed()


@pytest.mark.parametrize("seeds", [range(250), *slow(250, 5000, 250)], ids=first_and_last)
def test_derivatives_in_the_interpreter(seeds, capsys):
    assert_passed(survey_in_the_interpreter(seeds), capsys)


@pytest.mark.parametrize(
    "seeds", [*QUICK_KERNELS, QUICK_IDIOMS, *slow(0, 500, 20)], ids=first_and_last
)
def test_kernels(seeds, device, capsys):
    assert_passed(survey_as_kernels(seeds, device, can_raise=device.type == "cpu"), capsys)


@pytest.mark.parametrize("seeds", [range(4), *slow(4, 204, 20)], ids=first_and_last)
def test_kernels_for_other_memory_orders_and_short_sizes(seeds, device, capsys):
    assert_passed(survey_as_tailored_kernels(seeds, device), capsys)


@pytest.mark.parametrize(
    "seeds",
    [WITH_STATE[:60], ONCE_MISPLANNED, *slow(WITH_STATE[60], WITH_STATE[-1], 200)],
    ids=first_and_last,
)
def test_scans_and_recurrences_in_the_interpreter(seeds, capsys):
    assert_passed(survey_in_the_interpreter(seeds), capsys)


@pytest.mark.parametrize(
    "seeds", [QUICK_WITH_STATE, *slow(WITH_STATE[0], WITH_STATE[100], 20)], ids=first_and_last
)
def test_scans_and_recurrences_as_kernels(seeds, device, capsys):
    assert_passed(survey_as_kernels(seeds, device, can_raise=device.type == "cpu"), capsys)


@pytest.mark.parametrize(
    "seeds",
    [QUICK_WITH_PRODUCTS, *slow(WITH_PRODUCTS[0], WITH_PRODUCTS[-1], 100)],
    ids=first_and_last,
)
def test_products_in_the_interpreter(seeds, capsys):
    assert_passed(survey_in_the_interpreter(seeds), capsys)


@pytest.mark.parametrize(
    "seeds", [WITH_PRODUCTS[:1], *slow(WITH_PRODUCTS[1], WITH_PRODUCTS[70], 7)], ids=first_and_last
)
def test_products_as_kernels(seeds, device, capsys):
    assert_passed(survey_as_kernels(seeds, device, can_raise=device.type == "cpu"), capsys)


def test_the_quick_scans_and_recurrences_have_every_motif():
    assert set().union(*(random_program(seed).motifs for seed in WITH_STATE[:60])) >= set(
        STATE_MOTIFS
    )


def test_the_quick_kernels_have_every_motif():
    programs = [random_program(seed) for seeds in QUICK_KERNELS for seed in seeds]
    assert set().union(*(program.motifs for program in programs)) == set(MOTIFS)
    assert set().union(*(random_program(seed).motifs for seed in QUICK_IDIOMS)) >= set(IDIOMS)
