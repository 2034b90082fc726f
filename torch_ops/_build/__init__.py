"""Turns source text into shared libraries: the toolchain, the templates and the cache."""

from .errors import BuildError
from .paths import VERSION, include_path
from .levels import LEVELS, Level, best_level
from .library import BuildRequest, build_library, inputs_of, load_library
from .templates import render

__all__ = [
    "LEVELS",
    "VERSION",
    "BuildError",
    "BuildRequest",
    "Level",
    "best_level",
    "build_library",
    "include_path",
    "inputs_of",
    "load_library",
    "render",
]
