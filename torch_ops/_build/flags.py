"""Anchors the relative paths inside compiler flags, since builds run in a folder of their own."""

import os
from collections.abc import Sequence

# Options followed by a path, joined to it or as the next word.
_INCLUDE_OPTIONS = ("-isystem", "-iquote", "-idirafter", "-I")
_FOLDER_OPTIONS = (*_INCLUDE_OPTIONS, "-L")
# Options whose next word is not a path, though a file of that name may exist.
_NAME_OPTIONS = ("-l", "-D", "-U", "-x", "-z", "-u")


def _anchor_file(word: str, origin: str) -> str:
    path = os.path.join(origin, word)
    return path if not word.startswith("-") and os.path.exists(path) and word else word


def anchor(flags: Sequence[str], origin: str) -> list[str]:
    anchored = []
    for previous, word in zip(["", *flags], flags):
        option = next((option for option in _FOLDER_OPTIONS if word.startswith(option)), None)
        if previous in _FOLDER_OPTIONS:
            word = os.path.join(origin, word)
        elif option and word != option:
            word = option + os.path.join(origin, word[len(option) :])
        elif word.startswith("-Wl,"):
            word = ",".join(["-Wl", *anchor(word.split(",")[1:], origin)])
        elif word.startswith(("--version-script=", "@")):
            prefix = "@" if word.startswith("@") else "--version-script="
            word = prefix + os.path.join(origin, word[len(prefix) :])
        elif previous not in _NAME_OPTIONS:
            word = _anchor_file(word, origin)
        anchored.append(word)
    return anchored


def include_folders(flags: Sequence[str]) -> list[str]:
    folders = [word for previous, word in zip(["", *flags], flags) if previous in _INCLUDE_OPTIONS]
    for option in _INCLUDE_OPTIONS:
        folders += [w[len(option) :] for w in flags if w.startswith(option) and w != option]
    return folders


def response_files(flags: Sequence[str]) -> list[str]:
    """The `@file` arguments, which no dependency file lists."""
    return [word[1:] for word in flags if word.startswith("@")]
