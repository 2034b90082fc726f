"""Writes the table of operators in docs/tensors.md from the code."""

import re
from pathlib import Path

from torch_ops._tensor.rows import ROWS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "tensors.md"
HEADER = "| Family | Operators |\n| --- | --- |\n"


def operator_table() -> str:
    families: dict[str, set[str]] = {}
    for row in ROWS:
        if not row.spelling.startswith(".__"):
            families.setdefault(row.family, set()).add(row.spelling)
    lines = []
    for family, spellings in sorted(families.items()):
        ordered = sorted(spellings, key=lambda spelling: spelling.rpartition(".")[::2])
        lines.append(f"| {family} | {', '.join(f'`{spelling}`' for spelling in ordered)} |\n")
    return HEADER + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(re.sub(re.escape(HEADER) + r"(\|.*\n)*", operator_table(), PAGE.read_text()))
