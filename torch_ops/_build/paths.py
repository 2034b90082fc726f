"""Where the files that ship with the package are, installed or in a checkout."""

from pathlib import Path

VERSION = "0.1.0"

PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = PACKAGE if (PACKAGE / "csrc").is_dir() else PACKAGE.parent
SOURCES = _ROOT / "csrc"
TEMPLATES = _ROOT / "templates"


def include_path() -> str:
    """The folder to pass with `-I` so that `<torch_ops/kernel.h>` and generated files compile."""
    return str(SOURCES / "include")
