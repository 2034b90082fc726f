"""Programs as text: printed for people, and stored for later releases."""

import random
import re
from pathlib import Path

import pytest
import torch

import torch_ops as to
from tests.formulas.interpreted import Schedule
from torch_ops._core.loader import _C

lib = to.Library("stored")
# The first release wrote this from `sampler`. Every later one must read it, so never edit it.
FORMAT_1 = (Path(__file__).parent / "format_1.txt").read_text()
SHAPES, BOUNDARY = "[n], int64[m] -> [m], int64[]", {"x": "reflect"}


def sampler(x, index, scale: float, flip: bool):
    (n,) = x.shape
    weights = to.table([0.25, 0.75], boundary="circular")
    spread = to.scatter_add(n, index.shape, lambda k: (index[k], to.exp(x[k - 1]) * weights[k]))
    top = to.amax(n, lambda k: x[k])
    element = lambda i: (
        to.where(flip, -scale, scale) * to.sum(i + 1, lambda k: spread[k // 2]) + top
    )
    return element, to.argmin(n, lambda k: x[k])


def test_the_first_format_still_opens():
    x, index = torch.randn(3, dtype=torch.float64), torch.tensor([1, 0, 1, 2])
    terms = x[[1, 0, 1, 2]].exp() * torch.tensor([0.25, 0.75] * 2)
    spread = torch.zeros_like(x).index_add(0, index, terms)
    expected = -2 * spread[[0, 0, 1, 1]].cumsum(0) + x.max(), x.argmin()
    scalars = {"n": 3, "m": 4, "scale": 2.0, "flip": True}
    outputs = Schedule().run(_C.Program.deserialize(FORMAT_1), scalars, [x, index])
    torch.testing.assert_close(outputs, expected)


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="format 2.*upgrade"):
        _C.Program.deserialize(FORMAT_1.replace("program 1", "program 2"))


def outcome(program):
    """What the interpreter gives on the sampler's inputs, or its complaint."""
    scalars = {"n": 3, "m": 4, "scale": 2.0, "flip": True}
    inputs = [torch.tensor([0.5, -1.0, 2.0]), torch.tensor([1, 0, 1, 2])]
    try:
        return repr(Schedule().run(program, scalars, inputs))
    except (LookupError, ValueError, RuntimeError) as error:
        return type(error)


def test_a_damaged_program_is_refused_or_sound():
    draw, words, refused, outcomes = random.Random(0), FORMAT_1.split(" "), 0, set()
    intact = str(_C.Program.deserialize(FORMAT_1)).splitlines()
    for _ in range(3000):
        damaged = list(words)
        for _ in range(draw.choice([1, 1, 3])):
            choices = [draw.choice(words), str(draw.randint(-1, 60)), str(2**63 - 1), ""]
            damaged[draw.randrange(len(words))] = draw.choice(choices)
        try:
            program = _C.Program.deserialize(" ".join(damaged))
        except ValueError:
            refused += 1
            continue
        reopened = _C.Program.deserialize(program.serialize())
        assert str(reopened) == str(program)
        changes = set(str(program).splitlines()) - set(intact)
        if not re.search(r"\d{10}", " ".join(changes)):  # such a loop would never end
            assert outcome(reopened) == outcome(program)
            outcomes.add(outcome(program))
    assert 2000 < refused < 3000
    assert IndexError in outcomes and sum(isinstance(found, str) for found in outcomes) > 10
    for length in range(0, len(FORMAT_1), 7):
        with pytest.raises(ValueError, match="damaged"):
            _C.Program.deserialize(FORMAT_1[:length])


def test_printing_shows_the_formula_and_its_gradient():
    @lib.formula("[n] -> [n]", boundary="zeros")
    def bracketed(x, p: float):
        return lambda i: (x[i + 1] - (x[i] - p)) / (2 * p) * -(x[i] ** p)

    text = str(bracketed)
    assert "out[i] = (x[i + 1] - (x[i] - p)) / (2 * p) * -x[i] ** p   for i < n" in text
    assert "grad_x[i + 1] += " in text
