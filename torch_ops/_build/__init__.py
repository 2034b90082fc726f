"""Turns source text into shared libraries: the toolchain, the templates and the cache."""

from .errors import BuildError
from .layout import VERSION, include_path
from .templates import render

__all__ = ["VERSION", "BuildError", "include_path", "render"]
