"""Reads a library's C++ just enough to tell which file defines a function, and what it needs."""

import hashlib
import linecache
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._build import render
from ..._build.languages import CXX_SUFFIXES, suffix_of

if TYPE_CHECKING:
    from ..._library import Library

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
    def read(path: Path, library: "Library") -> "Source":
        return Source.of(path, _read(path), path.parent, _search_path(library))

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


def _search_path(library: "Library") -> list[Path]:
    return [library._origin / folder for folder in library.extra_include_paths]


def _inline_code(library: "Library", code: str) -> Text:
    file, line = library._site
    written = "".join(linecache.getlines(file))
    # The nearest copy of the string, if it is spelled out in the file that makes the library.
    lines = [1 + written.count("\n", 0, m.start()) for m in re.finditer(re.escape(code), written)]
    if not lines:
        return Text(f"<code= of the library {library.name}>", code)
    return Text(file, code, min(lines, key=lambda first: abs(first - line)))


def read_sources(library: "Library") -> list[Source]:
    """The library's sources as they are now, so that a corrected file works at the next call."""
    sources = [Source.read(path, library) for path in dict.fromkeys(library.sources)]
    if library.code:
        text = _inline_code(library, library.code.removeprefix("\ufeff"))
        sources.append(Source.of(None, text, library._origin, _search_path(library)))
    return sources


def c_sources(sources: Sequence[Source]) -> list[Path]:
    """Those to compile as C. A library that nowhere says `extern "C"` calls its `.c` files by their
    C++ names, so they are compiled as C++."""
    if not any(_EXTERN_C.search(text.content) for source in sources for text in source.texts):
        return []
    return [source.path for source in sources if source.path is not None and source.may_be_c]


def properties(library: "Library", sources: Iterable[Source], **more: object) -> dict[str, str]:
    """What identifies a kernel's code wherever its files lie, as a wheel's kernels are found."""
    flags = [library.extra_cflags, library.extra_cuda_cflags, library.extra_ldflags]
    contents = [text.content for source in sources for text in source.texts]
    portable = ascii(flags).replace(ascii(str(library._origin))[1:-1], ".")
    digest = hashlib.sha256(ascii([portable, contents]).encode()).hexdigest()[:32]
    return {"code": digest, **{key: str(value) for key, value in more.items()}}


def build_options(library: "Library") -> dict[str, Any]:
    """The fields of a BuildRequest that the library sets."""
    return {
        # Only at -O3 do compilers vectorise a loop whose stride they must test at run time.
        "cflags": ["-O3", *library.extra_cflags],
        "cuda_cflags": list(library.extra_cuda_cflags),
        "include_paths": list(library.extra_include_paths),
        "ldflags": list(library.extra_ldflags),
        "origin": library._origin,
        "verbose": library.verbose,
    }
