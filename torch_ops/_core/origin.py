"""Where a definition was made, and whether it replaces one that its author meant to keep."""

import inspect
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_shown: dict[Any, Any] = {}  # lets `warnings` show each message once


def users_frame() -> FrameType:
    """The innermost frame that is not in a function of this package."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        if frame.f_code.co_name == "<module>":
            break
        frame = frame.f_back
    return frame


@dataclass(frozen=True)
class Origin:
    module: str | None  # whose import makes the definition
    file: str
    line: int
    code: CodeType | None  # of the decorated function; None if name= was given

    @staticmethod
    def of(function: Callable[..., Any], is_named: bool) -> "Origin":
        frame = users_frame()
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None or code.co_filename.startswith(_PACKAGE):
            file, line = frame.f_code.co_filename, frame.f_lineno
        else:
            file, line = code.co_filename, code.co_firstlineno
        return Origin(frame.f_globals.get("__name__"), file, line, None if is_named else code)

    @property
    def package(self) -> str | None:
        """None in a script or a notebook, which may replace anything on purpose."""
        package = (self.module or "").partition(".")[0]
        return None if package in ("", "__main__", "__mp_main__") else package


def warn_if_unintended(name: str, earlier: Origin, origin: Origin, after_edit: bool) -> None:
    """The operator `name` gets other code. `after_edit` says that one of its sources changed."""
    if earlier.package and origin.package and earlier.package != origin.package:
        problem = (
            f"{origin.module} replaces the operator {name}, which {earlier.module} defined, for "
            "both packages. Give each package's to.Library a name of its own"
        )
    elif origin.code is not None and origin.code is earlier.code and not after_edit:
        problem = (
            f"the same function defines {name} again with other values, so the operator that was "
            "returned before changes too. To keep both, give each its own name="
        )
    else:
        return
    module = origin.module or origin.file  # given None, Python drops the warning
    warnings.warn_explicit(problem, UserWarning, origin.file, origin.line, module, _shown)
