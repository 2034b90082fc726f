"""What a source file's name and first bytes say about how to compile it."""

import codecs
import os

from .errors import BuildError

CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C")


def suffix_of(path: str | os.PathLike[str]) -> str:
    """In lower case, except for `.C`, which means C++ where `.c` means C."""
    suffix = os.path.splitext(path)[1]
    return suffix if suffix == ".C" else suffix.lower()


def flags_for(path: str, flags: list[str], is_c: bool = False) -> list[str]:
    """Names the language where the suffix would not: compilers know few suffixes in capitals."""
    suffix = suffix_of(path)
    if is_c:
        return ["-x", "c", *(f for f in flags if not (f.startswith("-std=") and "++" in f))]
    if suffix == ".c" or (suffix in (*CXX_SUFFIXES, ".cu") and not path.endswith(suffix)):
        return ["-x", "cu" if suffix == ".cu" else "c++", *flags]
    return flags


def refuse_utf16(path: str | os.PathLike[str]) -> None:
    try:
        with open(path, "rb") as file:
            start = file.read(2)
    except OSError:
        return  # the build will say what is wrong with it
    if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or b"\0" in start:
        raise BuildError(f"{path} is UTF-16 or UTF-32, which compilers misread. Save it as UTF-8")
