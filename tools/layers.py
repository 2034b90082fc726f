"""Checks that each folder of `csrc` includes only what docs/architecture.md allows it."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "csrc"

# A folder may use those that it names here, and whatever they may use.
USES: dict[str, list[str]] = {
    "signature": [],
    "ir": ["signature"],
    "formula": ["ir"],
    "derive": ["ir"],
    "loops": ["ir"],
    "cpu": ["loops"],
    "cuda": ["loops"],
    "shard": ["loops"],
    "definition": ["formula", "derive", "cpu", "cuda", "shard"],
    "runtime": ["definition"],
    "hosts/torch": ["runtime", "ATen", "c10", "torch"],
    # These two are compiled on the user's machine, and link nothing of ours.
    "hosts/numpy": ["numpy"],
    "hosts/tensorflow": ["tensorflow", "xla"],
    "python": ["hosts/torch", "pybind11"],
}
GUARDED = {*USES, *(used for uses in USES.values() for used in uses)}


def allowed(folder: str) -> set[str]:
    return {folder}.union(*map(allowed, USES.get(folder, [])))


def layer_of(path: str) -> str:
    folders = path.split("/")
    return "/".join(folders[: 2 if folders[0] == "hosts" else 1])


def problems(sources: Path) -> Iterator[str]:
    includes = {
        file.relative_to(sources).as_posix(): re.findall(
            r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE
        )
        for file in sorted(sources.rglob("*"))
        if file.suffix in (".h", ".cpp") and not file.is_relative_to(sources / "include")
    }
    for file, headers in includes.items():
        folder = layer_of(file)
        if folder not in USES:
            yield f"csrc/{file} is in no layer: add its folder to tools/layers.py"
            continue
        for header in headers:
            if layer_of(header) in GUARDED - allowed(folder):
                yield f"csrc/{file} may not include {header}"
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        yield f"these include each other: {', '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(SOURCES)) or 0)
