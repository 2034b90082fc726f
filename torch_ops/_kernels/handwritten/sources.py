"""A library's C++ and the flags that it is built with."""

import hashlib
import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..._build.cache import is_set
from .scanning import Source, Text


class Settings(Protocol):
    """The public attributes of a `to.Library`. Each build reads them anew."""

    name: str
    sources: list[Path]
    code: str | None
    extra_cflags: list[str]
    extra_cuda_cflags: list[str]
    extra_include_paths: list[str]
    extra_ldflags: list[str]
    verbose: bool


@dataclass(frozen=True)
class LibrarySources:
    settings: Settings
    folder: Path  # where relative paths start
    created_at: tuple[str, int]  # the Python file and line that made the library

    def read(self) -> list[Source]:
        """The sources as they are now, so that a corrected file works at the next call."""
        sources = [self.read_file(path) for path in dict.fromkeys(self.settings.sources)]
        if self.settings.code:
            text = self._inline_text(self.settings.code.removeprefix("\ufeff"))
            sources.append(Source.of(None, text, self.folder, self._search_path()))
        return sources

    def read_file(self, path: Path) -> Source:
        return Source.read(path, self._search_path())

    def properties(self, sources: Iterable[Source], **more: object) -> dict[str, str]:
        """What identifies a kernel's code in any folder. Wheels find their kernels by it."""
        settings = self.settings
        flags = [settings.extra_cflags, settings.extra_cuda_cflags, settings.extra_ldflags]
        contents = [text.content for source in sources for text in source.texts]
        portable = ascii(flags).replace(ascii(str(self.folder))[1:-1], ".")
        digest = hashlib.sha256(ascii([portable, contents]).encode()).hexdigest()[:32]
        return {"code": digest, **{key: str(value) for key, value in more.items()}}

    def build_options(self) -> dict[str, Any]:
        """The fields of a BuildRequest that the library sets."""
        return {
            # Only at -O3 do compilers vectorise a loop whose stride they must test at run time.
            "cflags": ["-O0" if is_set("TORCH_OPS_DEBUG") else "-O3", *self.settings.extra_cflags],
            "cuda_cflags": list(self.settings.extra_cuda_cflags),
            "include_paths": list(self.settings.extra_include_paths),
            "ldflags": list(self.settings.extra_ldflags),
            "origin": self.folder,
            "verbose": self.settings.verbose,
        }

    def _search_path(self) -> list[Path]:
        return [self.folder / folder for folder in self.settings.extra_include_paths]

    def _inline_text(self, code: str) -> Text:
        """`code=` at its place in the Python file, if it is spelled out there."""
        file, line = self.created_at
        written = "".join(linecache.getlines(file))
        copies = re.finditer(re.escape(code), written)
        lines = [1 + written.count("\n", 0, copy.start()) for copy in copies]
        if not lines:
            return Text(f"<code= of the library {self.settings.name}>", code)
        return Text(file, code, min(lines, key=lambda first: abs(first - line)))
