"""Warns when a definition replaces an operator that its author may have meant to keep."""

import warnings
from dataclasses import dataclass
from types import CodeType
from typing import Any


@dataclass(frozen=True)
class Origin:
    """Where a definition was made."""

    module: str | None  # whose import defines it
    file: str
    line: int
    code: CodeType | None  # of the decorated function; None if name= was given

    @property
    def package(self) -> str | None:
        """None in a script or a notebook, which may replace anything on purpose."""
        package = (self.module or "").partition(".")[0]
        return None if package in ("", "__main__", "__mp_main__") else package


_latest: dict[str, tuple[Origin, str]] = {}  # by operator, with the definition's code hash
_said: dict[Any, Any] = {}  # lets `warnings` show each message once


def note_origin(definition: Any, origin: Origin, follows_edit: bool) -> None:
    """`follows_edit` says that a source file of the earlier definition has changed."""
    name = definition.name
    earlier, code_hash = _latest.get(name, (origin, definition.code_hash))
    problem = None
    if code_hash == definition.code_hash:
        pass
    elif earlier.package and origin.package and earlier.package != origin.package:
        problem = (
            f"{origin.module} replaces the operator {name}, which {earlier.module} defined, for "
            "both packages. Give each package's to.Library a name of its own"
        )
    elif origin.code is not None and origin.code is earlier.code and not follows_edit:
        problem = (
            f"the same function defines {name} again with other values, so the operator that was "
            "returned before changes too. To keep both, give each its own name="
        )
    if problem:
        module = origin.module or origin.file  # given None, Python drops the warning
        warnings.warn_explicit(problem, UserWarning, origin.file, origin.line, module, _said)
    _latest[name] = origin, definition.code_hash
