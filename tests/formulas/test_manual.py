"""The examples in the language's documentation run, and print what their comments say."""

import re
from pathlib import Path

import pytest

from tools.operator_table import operator_table
from tools.reference import reference
from torch_ops._formula import language

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [
    f"{n}.md"
    for n in ("fuse", "formulas", "tensors", "options", "recurrences", "products", "symbolic")
]
RUN_AS_THEY_ARE = [*PAGES, "porting.md", "debugging.md"]


def script_of(page):
    """The page with everything but its Python blanked, so that line numbers are the page's."""
    parts = re.split(r"(?<=```python\n)(.*?)(?=```)", (DOCS / page).read_text(), flags=re.S)
    return "".join(part if k % 2 else "\n" * part.count("\n") for k, part in enumerate(parts))


@pytest.mark.parametrize("page", RUN_AS_THEY_ARE)
def test_examples_print_what_they_say(page, capsys):
    if page == "symbolic.md":
        pytest.importorskip("pystencils")
    script = script_of(page)
    exec(compile(script, DOCS / page, "exec"), {"__name__": "manual"})
    promised = re.findall(r"^print\(.*\)  # (.*)$", script, flags=re.M)
    assert promised and capsys.readouterr().out.splitlines() == promised


def test_every_function_of_the_language_has_an_example():
    scripts = "".join(map(script_of, PAGES))
    used = re.findall(r"\bto\.(\w+)", scripts)
    assert {*language.__all__, "from_sympy"} <= set(used)


def test_the_table_of_operators_is_up_to_date():
    assert operator_table() in (DOCS / "tensors.md").read_text(), "run tools/operator_table.py"


def test_the_reference_is_up_to_date():
    assert reference() == (DOCS / "reference.md").read_text(), "run make docs"
