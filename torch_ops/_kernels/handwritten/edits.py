"""Keeps a library's operators on one version of their C++.

Each dtype and device is built at its first call, from the files as they are then. If they have been
edited since another kernel was loaded, the operators are defined again, and so drop the old code.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..._build.inputs import Input, read_input, unchanged
from ..._op import find_op
from .. import requests


@dataclass(frozen=True)
class _Watched:
    code_hash: str
    files: dict[str, Input]  # as they were at the definition
    loads_unseen: bool  # its code may be loaded with no build to record it, as from a wheel
    redefine: Callable[[], None]

    def edited(self, *, only_if_loaded: bool) -> list[str]:
        records = [*requests._built_from.get(self.code_hash, ())]
        if self.loads_unseen or not only_if_loaded:
            records.append(self.files)
        return [path for r in records for path, was in r.items() if not unchanged({path: was})]


_watched: dict[str, _Watched] = {}  # by operator


def watch(
    definition: Any, files: Iterable[str], loads_unseen: bool, redefine: Callable[[], None]
) -> None:
    inputs = {}
    for path in files:
        with contextlib.suppress(OSError):  # `code=` has no file
            inputs[path] = read_input(path)
    _watched[definition.name] = _Watched(definition.code_hash, inputs, loads_unseen, redefine)


def was_edited(name: str) -> bool:
    """Whether a file has changed since the operator was last defined."""
    return name in _watched and bool(_watched[name].edited(only_if_loaded=False))


def follow_edits(library: str) -> None:
    """Runs after a hand-written kernel of `library` has been built."""
    moved, files = [], set()
    for name, watched in [*_watched.items()]:
        op = find_op(name)
        is_current = op is not None and op._definition.code_hash == watched.code_hash
        if not is_current or not name.startswith(f"{library}::"):
            continue
        if edited := watched.edited(only_if_loaded=True):
            watched.redefine()
            moved.append(name)
            files.update(edited)
    if moved:
        warnings.warn(
            f"{', '.join(sorted(files))} changed while this process was running. Earlier calls of "
            f"{', '.join(moved)} ran the old code, and from now on all run the new",
            RuntimeWarning,
            stacklevel=2,
        )
