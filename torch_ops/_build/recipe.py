"""A build by ninja, cached under everything that it depends on, down to the headers that it read."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path

from .cache import Made, find_or_make, slot_for
from .errors import BuildError
from .inputs import Watch, files_read, read_input, shadows, unchanged
from .levels import describe_cpu
from .lock import Heartbeat
from .ninja import Step, run_ninja, search_paths, write_ninja
from .store import Record
from .toolchain import identify

_ATTEMPTS = 4
_COMPILER_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "LD_RUN_PATH")


@dataclass(frozen=True)
class Recipe:
    """A build, spelled out in full. Its entry keeps what the link steps make, and `generated`."""

    name: str
    subject: str
    steps: Sequence[Step]
    generated: Mapping[str, str] = field(default_factory=dict)
    sources: Sequence[str] = ()  # files outside the build folder that are known to be read
    searched: Sequence[str] = ()  # the user's folders on the include path
    links: Mapping[str, Path] = field(default_factory=dict)  # symbolic links to make
    tied_to: object = None  # whatever else the result depends on, as JSON
    verbose: bool = False
    notice: str = ""  # printed if the build is not in the cache


def _slot(recipe: Recipe) -> str:
    tools = sorted({tuple(step.tool) for step in recipe.steps})
    words = {word for step in recipe.steps for word in (*step.tool, *step.flags)}
    try:
        sources = {path: read_input(path)[0] for path in recipe.sources}
    except OSError as error:
        raise BuildError(
            f"could not build {recipe.subject}: cannot read {error.filename}: {error.strerror}"
        ) from None
    key = [
        [astuple(step) for step in recipe.steps],
        [identify(tool) for tool in tools],
        recipe.generated,
        sources,
        recipe.tied_to,
        search_paths(),
        [os.environ.get(name) for name in _COMPILER_SETTINGS],
        describe_cpu() if any("=native" in word for word in words) else None,
    ]
    return slot_for(recipe.name, key)


def _compile(recipe: Recipe, folder: Path, heartbeat: Heartbeat) -> None:
    if recipe.notice:
        print(recipe.notice, file=sys.stderr)
    for name, text in recipe.generated.items():
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))
    for name, target in recipe.links.items():
        (folder / name).symlink_to(target)
    write_ninja(folder, recipe.steps)
    run_ninja(folder, recipe.subject, recipe.verbose, heartbeat)


def _is_current(record: Record) -> bool:
    inputs = record["inputs"]
    return unchanged(inputs) and shadows(record["searched"], inputs) == record["shadows"]


def _make(
    recipe: Recipe, slot: str, expected: set[str], folder: Path, heartbeat: Heartbeat
) -> Made | None:
    """Returns None, having added to `expected`, if a file changed while it was being compiled."""
    watch = Watch(expected)
    try:
        _compile(recipe, folder, heartbeat)
        paths = sorted({*recipe.sources, *files_read(folder)})
        expected.update(paths)
        inputs = {path: read_input(path) for path in paths}
    except FileNotFoundError:
        return None
    except BuildError:
        if not folder.exists():
            return None  # the cache folder was deleted under the compiler
        raise
    if watch.disturbed(paths) or _slot(recipe) != slot:
        return None
    outputs = [step.output for step in recipe.steps if step.rule == "link"]
    searched = [*recipe.searched, *(f for folders in search_paths().values() for f in folders)]
    facts = {"inputs": inputs, "searched": searched, "shadows": shadows(searched, inputs)}
    return Made([*outputs, *recipe.generated], facts)


def obtain(recipe: Recipe) -> Path:
    """The folder that holds the recipe's results, verified a moment ago."""
    expected = set(recipe.sources)
    for _ in range(_ATTEMPTS):
        slot = _slot(recipe)
        make = functools.partial(_make, recipe, slot, expected)
        if entry := find_or_make(slot, recipe.subject, make, _is_current):
            return entry
    raise BuildError(
        f"could not build {recipe.subject}: its files changed during each of {_ATTEMPTS} attempts. "
        "Try again once nothing is writing to them."
    )
