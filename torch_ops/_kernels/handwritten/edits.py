"""Keeps a library's operators on one version of their C++.

Each dtype and device is built at its first call, from the files as they are then. If they have been
edited since another kernel was loaded, the operators are defined again, and so drop the old code.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterable

from ..._build.inputs import read_input, unchanged
from ..._core.loader import _C
from ..._core.registry import SourceFiles, operators, record_of


def watch(
    definition: _C.Definition,
    files: Iterable[str],
    may_be_prebuilt: bool,
    redefine: Callable[[], None],
) -> None:
    inputs = {}
    for path in files:
        with contextlib.suppress(OSError):  # `code=` has no file
            inputs[path] = read_input(path)
    record_of(definition).sources = SourceFiles(inputs, may_be_prebuilt, redefine)


def is_outdated(definition: _C.Definition) -> bool:
    """Whether a kernel that is loaded for it was built from a file that has changed since."""
    return not all(map(unchanged, record_of(definition).built_from))


def was_edited(definition: _C.Definition) -> bool:
    """Whether one of its files has changed since it was made."""
    sources = record_of(definition).sources
    return sources is not None and (is_outdated(definition) or not unchanged(sources.as_defined))


def follow_edits(library: str) -> None:
    """Runs after a hand-written kernel of `library` has been built."""
    moved, files = [], set()
    for name, operator in list(operators.items()):
        record = record_of(operator.definition)
        if (sources := record.sources) is None or not name.startswith(f"{library}::"):
            continue
        loaded = [*record.built_from, *([sources.as_defined] if sources.may_be_prebuilt else [])]
        edited = [p for inputs in loaded for p, was in inputs.items() if not unchanged({p: was})]
        if edited:
            sources.redefine()
            moved.append(name)
            files.update(edited)
    if moved:
        warnings.warn(
            f"{', '.join(sorted(files))} changed while this process was running. Earlier calls of "
            f"{', '.join(moved)} ran the old code, and from now on all run the new",
            RuntimeWarning,
            stacklevel=2,
        )
