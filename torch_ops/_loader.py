"""Loads the native runtime, `torch_ops._C`. Every other module takes `_C` from here."""

import importlib
from typing import Any

import torch  # noqa: F401  (loads the libraries that the runtime links to)

_C: Any = importlib.import_module("torch_ops._C")
