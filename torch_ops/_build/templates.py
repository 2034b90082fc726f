"""The one Jinja environment, shared by kernel files, wrappers and `build.ninja`."""

import os
import re
import shlex
from collections.abc import Iterable

import jinja2

from .paths import TEMPLATES


def _ninja_path(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    if re.search(r"[\n\r|]", text):
        raise ValueError(f"ninja cannot build {text!r}: rename it without a newline or '|'")
    # ninja's own `escape_path` leaves a `$` as it is, unless a space follows.
    return re.sub(r"([$ :])", r"$\1", text)


def _ninja_words(words: Iterable[str]) -> str:
    """Quotes for the shell, then for ninja, so that the tool receives each word as it is."""
    text = shlex.join(words)
    if re.search(r"[\n\r\0]", text):
        raise ValueError(f"a flag or path cannot hold a newline, but got {text!r}")
    return text.replace("$", "$$")


_ESCAPED = [
    chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in range(256)
]


def _c_bytes(content: bytes) -> str:
    return f'"{"".join(map(_ESCAPED.__getitem__, content))}"'


def c_string(text: str | os.PathLike[str]) -> str:
    """A C++ string literal of plain ASCII that holds `text`, also valid after `#line`."""
    return _c_bytes(os.fspath(text).encode(errors="surrogateescape"))


def c_include(path: str | os.PathLike[str]) -> str:
    """The operand of an `#include` of `path`, in which the language has no escapes."""
    text = os.fspath(path)
    if re.search(r'["\n\r]', text):
        raise ValueError(f"C++ cannot include {text!r}: rename it without a newline or a '\"'")
    return f'"{text}"'


def c_comment(text: str) -> str:
    """`text` as `//` lines, none of which can swallow the line that follows it."""
    lines = (re.sub(r"(\\|\?\?/)$", r"\1 .", line.rstrip()) for line in text.splitlines())
    return "\n".join(f"// {line}".rstrip().replace("\0", " ") for line in lines)


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_environment.filters.update(
    ninja_path=_ninja_path,
    ninja_words=_ninja_words,
    c_bytes=_c_bytes,
    c_string=c_string,
    c_include=c_include,
    c_comment=c_comment,
)


def render(template: str, /, **values: object) -> str:
    """Fills in a file of `templates/`. A value that it uses and does not get is an error."""
    return _environment.get_template(template).render(values)
