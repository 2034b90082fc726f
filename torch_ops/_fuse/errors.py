"""What cannot be fused, and where the user's code does it."""

import inspect
import os

import torch

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)


class FuseError(RuntimeError):
    """The function does something that one native operator cannot."""

    __module__ = "torch_ops"


def users_line() -> str:
    """The innermost one outside PyTorch and this package."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def refusal(operation: str, reason: str, place: str | None = None) -> FuseError:
    return FuseError(f"{place or users_line()}: cannot fuse {operation}: {reason}")
