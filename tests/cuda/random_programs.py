"""As a script, checks the random programs with seeds in a range, at sizes that emulate quickly."""

import sys

from tests.formulas.survey import survey_as_kernels

if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    survey = survey_as_kernels(seeds, points=(30, 1_000, 20_000), can_raise=False, verbose=True)
    print(survey)
    survey.assert_passed()
