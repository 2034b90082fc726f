"""`python -m torch_ops new NAME`: writes a package to start from."""

import keyword
import re
import sys
from pathlib import Path

from .._build import VERSION, render
from .._build.paths import TEMPLATES

# Packaging tools leave out files that start with a dot, so the templates have other names.
_RENAMED = {"gitignore": ".gitignore", "workflows": ".github/workflows"}
_TAKEN = {"torch", "torch_ops", "numpy", "tests", "aten", "prim", "prims", *sys.stdlib_module_names}


def new(folder: Path) -> None:
    name = folder.resolve().name.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z\d])?", name, re.ASCII) or keyword.iskeyword(name):
        sys.exit(f"error: {name!r} cannot name a package: use letters, digits and underscores")
    if name in _TAKEN:
        sys.exit(f"error: a package named {name} would hide another; choose another name")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        sys.exit(f"error: {folder} exists, and is not an empty folder")
    for template in sorted((TEMPLATES / "project").rglob("*.jinja")):
        first, *rest = template.relative_to(TEMPLATES / "project").with_suffix("").parts
        target = folder.joinpath({**_RENAMED, "package": name}.get(first, first), *rest)
        target.parent.mkdir(parents=True, exist_ok=True)
        text = render(template.relative_to(TEMPLATES).as_posix(), name=name, version=VERSION)
        target.write_text(text.rstrip("\n") + "\n", encoding="utf-8")
    print(f"Wrote {folder}. To try it: cd {folder} && python -m pytest")
