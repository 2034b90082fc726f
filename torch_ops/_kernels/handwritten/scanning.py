"""Guesses from C++ text which file defines a function, for which device, and what it needs.

These patterns are frozen. Released programs depend on their answers, and a wheel's kernels are
found by a hash of the files that they select. Where one guesses wrong, the user says so with
`defined_in=`, `device=` or `deterministic=`: add an argument, not a pattern.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..._build import render
from ..._build.languages import CXX_SUFFIXES, suffix_of

_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc")
_COMPILED_SUFFIXES = (*CXX_SUFFIXES, ".cu")
_COMMENT_OR_STRING = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'\\?.'""", re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)
_EXTERN_C = re.compile(r'^[^/\n]*\bextern\s*"C"', re.MULTILINE)
_ONLY_CXX = re.compile(r"::|\btemplate\s*<|\bnamespace\s+[\w{]|_cast\s*<|#\s*include\s*<\w+>")
_BEFORE_BODY = re.compile(r"\s*(noexcept\b\s*)?(try\b\s*|->[^;{}]*|requires\b[^;{}]*)?\{")


@dataclass(frozen=True)
class Site:
    """Where a function is defined."""

    file: str
    line: int
    takes_stream: bool = False


@dataclass(frozen=True)
class Text:
    """A file, or the `code=` that starts at `first_line` of a Python file."""

    file: str
    content: str
    first_line: int = 1

    @cached_property
    def code(self) -> str:
        """The content with comments and strings blanked, and every line in its place."""
        return _COMMENT_OR_STRING.sub(lambda match: " " + "\n" * match[0].count("\n"), self.content)

    def site_at(self, offset: int, takes_stream: bool = False) -> Site:
        return Site(self.file, self.first_line + self.code.count("\n", 0, offset), takes_stream)

    def definitions(self, name: str) -> Iterator[Site]:
        for match in re.finditer(rf"(?<![\w.]){re.escape(name)}\s*\(", self.code):
            end = _closing_bracket(self.code, match.end())
            if _BEFORE_BODY.match(self.code, end):
                first_parameter = self.code[match.end() : end].partition(",")[0]
                yield self.site_at(match.start(), "cudaStream_t" in first_parameter)

    def mentions(self, name: str) -> Iterator[Site]:
        for match in re.finditer(rf"\b{re.escape(name)}\b", self.code):
            yield self.site_at(match.start())


def _closing_bracket(code: str, start: int) -> int:
    depth = 1
    for bracket in re.compile(r"[()]").finditer(code, start):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            return bracket.end()
    return len(code)


def _read(path: Path) -> Text:
    try:
        return Text(str(path), path.read_text(encoding="utf-8-sig", errors="surrogateescape"))
    except OSError:
        return Text(str(path), "")  # the build will say what is wrong with it


@dataclass(frozen=True)
class Source:
    """One of a library's sources, or its `code=`, with the user's headers that it includes."""

    path: Path | None
    texts: tuple[Text, ...]

    @staticmethod
    def of(path: Path | None, text: Text, folder: Path, search: Sequence[Path]) -> "Source":
        found = {path: text}
        pending = [(text, folder)]
        while pending:
            including, folder = pending.pop()
            for name in _INCLUDE.findall(including.content):
                candidates = (place / name for place in (folder, *search))
                header = next((c.resolve() for c in candidates if c.is_file()), None)
                if header is not None and header not in found:
                    found[header] = _read(header)
                    pending.append((found[header], header.parent))
        return Source(path, tuple(found.values()))

    @staticmethod
    def read(path: Path, search: Sequence[Path]) -> "Source":
        return Source.of(path, _read(path), path.parent, search)

    @property
    def files(self) -> list[str]:
        return [text.file for text in (self.texts[1:] if self.path is None else self.texts)]

    @property
    def is_header(self) -> bool:
        return self.path is not None and suffix_of(self.path) in _HEADER_SUFFIXES

    @property
    def may_be_c(self) -> bool:
        """Whether it is a `.c` file with no C++ in it, other than behind `__cplusplus`."""
        unguarded = [text for text in self.texts if "__cplusplus" not in text.code]
        is_cxx = any(_EXTERN_C.search(t.content) or _ONLY_CXX.search(t.code) for t in unguarded)
        return self.path is not None and self.path.suffix == ".c" and not is_cxx

    @property
    def can_be_included(self) -> bool:
        return self.path is None or suffix_of(self.path) in _COMPILED_SUFFIXES + _HEADER_SUFFIXES

    @property
    def needs_nvcc(self) -> bool:
        if self.path is not None:
            return suffix_of(self.path) in (".cu", ".cuh")
        return self.contains(r"\b(__global__|cudaStream_t)\b") and not self.contains("__CUDACC__")

    @property
    def needs_aten(self) -> bool:
        included = (name for text in self.texts for name in _INCLUDE.findall(text.content))
        return any(name.startswith(("ATen/", "c10/", "torch/")) for name in included)

    @property
    def adds_atomically(self) -> bool:
        return self.contains(r"\b(atomic_add|atomicAdd|gpuAtomicAdd)\b")

    def contains(self, pattern: str) -> bool:
        return any(re.search(pattern, text.code) for text in self.texts)

    def definitions(self, name: str) -> list[Site]:
        return [site for text in self.texts for site in text.definitions(name)]

    def mentions(self, name: str) -> list[Site]:
        return [site for text in self.texts for site in text.mentions(name)]

    def as_file(self) -> str:
        """The text of `code=`, marked so that the compiler names the Python file's lines."""
        return render("inline_code.cpp.jinja", text=self.texts[0])


def c_sources(sources: Sequence[Source]) -> list[Path]:
    """Those to compile as C. A library that nowhere says `extern "C"` calls its `.c` files by their
    C++ names, so they are compiled as C++."""
    if not any(_EXTERN_C.search(text.content) for source in sources for text in source.texts):
        return []
    return [source.path for source in sources if source.path is not None and source.may_be_c]


def find_function(sources: Sequence[Source], name: str, cuda: bool) -> list[tuple[Source, Site]]:
    """The sources that define the function for a device. Each may hold some of its overloads."""
    readable = [source for source in sources if source.can_be_included]
    found: dict[Site, Source] = {}
    for source in readable:
        # In `code=`, which may be for both devices, the launcher is the one that takes a stream.
        sites = [
            site
            for site in source.definitions(name)
            if (site.takes_stream if source.path is None else source.needs_nvcc) == cuda
        ]
        if sites:
            found.setdefault(sites[0], source)
    if found:
        return [(source, site) for site, source in found.items()]
    # A macro may hide the definition.
    for source in readable:
        if source.needs_nvcc == cuda and (sites := source.mentions(name)):
            return [(source, Site(sites[0].file, sites[0].line, takes_stream=cuda))]
    return []
