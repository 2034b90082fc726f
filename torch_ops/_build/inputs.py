"""Records which bytes a build read, and tells later whether they are still the same."""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from .store import digest

# (hash, stat signature). The signature is empty for a file under 2 s old, since another edit might
# not change it.
Input = tuple[str, str]

# A file changed twice within one tick of its file system's clock keeps its signature.
_SETTLED_NANOSECONDS = 2_000_000_000

_known: dict[str, Input] = {}


def _describe(status: os.stat_result) -> str:
    # Unlike mtime, ctime cannot be set back.
    return f"{status.st_size}:{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def read_input(path: str, recorded: Input | None = None) -> Input:
    """Hashes a file, unless its stat signature is the recorded one or the one last seen."""
    status = os.stat(path)
    description = _describe(status)
    for candidate in (recorded, _known.get(path)):
        if candidate and candidate[1] == description:
            return candidate
    settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
    with open(path, "rb", buffering=0) as file:
        _known[path] = found = (digest(file.readall()), description if settled else "")
    return found


def unchanged(inputs: dict[str, Input]) -> bool:
    try:
        return all(read_input(path, was)[0] == was[0] for path, was in inputs.items())
    except OSError:
        return False


def shadows(folders: Iterable[str], inputs: Iterable[str]) -> list[str]:
    """The entries of searched `folders` that an `#include` of one of `inputs` could find.

    A new header earlier on the search path changes the code though no file that was read changed.
    """
    if not (searched := [folder for folder in folders if os.path.isdir(folder)]):
        return []
    names = {name for path in inputs for name in path.split(os.sep)}
    return sorted(
        os.path.join(folder, name)
        for folder in searched
        if os.access(folder, os.R_OK)
        for name in names.intersection(os.listdir(folder))
    )


def _compiler_dependencies(text: str) -> list[str]:
    rule = text.replace("\\\n", " ").partition("\n")[0].partition(":")[2]
    words = re.findall(r"(?:\\[ \t]|[^ \t])+", rule)
    return [re.sub(r"\\([ \t#:])|\$(\$)", r"\1\2", word) for word in words]


def _linker_dependencies(text: str) -> list[str]:
    """Archives and objects. A shared library is looked up again each time that it is loaded."""
    listed = [line[:-1] for line in text.split("\n")[1:] if line.endswith(":")]
    # GNU ld writes paths as they are, and lld escapes them.
    paths = [p if os.path.exists(p) else " ".join(_compiler_dependencies(f":{p}")) for p in listed]
    return [path for path in paths if not re.search(r"\.so(\.\d+)*$", path)]


def files_read(folder: Path) -> list[str]:
    """What the finished build in `folder` read outside it, from the tools' dependency files.

    They are parsed here because ninja misreads paths that hold `'`, `;` or `&`.
    """
    found: set[str] = set()
    for listing in [*folder.glob("objects/**/*.o.d"), *folder.glob("link.d")]:
        text = os.fsdecode(listing.read_bytes())
        parse = _linker_dependencies if listing.name == "link.d" else _compiler_dependencies
        paths = parse(text)
        if listing.name.endswith(".cu.o.d"):  # nvcc also lists the names given to `#line`
            paths = [path for path in paths if (folder / path).exists()]
        found.update(paths)
    # Relative paths are the build's own files, but for those that a launcher such as ccache wrote.
    outside = {os.path.normpath(folder.resolve() / p) for p in found if p.startswith(os.pardir)}
    return sorted(outside | {path for path in found if os.path.isabs(path)})


class Watch:
    """Tells which of the files that a build read were changed while it ran."""

    def __init__(self, expected: Iterable[str]) -> None:
        self._before = {path: self._state(path) for path in expected}
        self._start = time.time_ns()

    @staticmethod
    def _state(path: str) -> tuple[str, str] | None:
        try:
            return _describe(os.stat(path)), read_input(path)[0]
        except FileNotFoundError:
            return None

    def disturbed(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if self._moved(path)]

    def _moved(self, path: str) -> bool:
        if path in self._before:
            return self._before[path] is None or self._state(path) != self._before[path]
        try:
            changed = os.stat(path).st_ctime_ns
        except FileNotFoundError:
            return True
        whole_seconds = changed % 1_000_000_000 == 0
        return changed + whole_seconds * _SETTLED_NANOSECONDS >= self._start
