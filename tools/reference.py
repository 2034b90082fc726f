"""Writes docs/reference.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch_ops as to
from torch_ops import hosts, packaging
from torch_ops._formula import language

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
_HEAD = """# API reference

`make docs` writes this page from the docstrings. `to` is `torch_ops`.
"""


def _parameters(thing: Any) -> str:
    """Without annotations, which name private types, and whose spelling varies with Python."""
    if inspect.isclass(thing) and not inspect.isfunction(vars(thing).get("__init__")):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<object object at \w+>", "...", str(inspect.Signature(bare)))


def _entries(name: str, thing: Any) -> Iterator[str]:
    if not thing.__doc__:
        raise ValueError(f"{name} has no docstring")
    is_made_by_users = thing is not to.Op and callable(thing)
    call = f"`{name}{_parameters(thing)}`\n\n" if is_made_by_users and _parameters(thing) else ""
    yield f"### {name}\n\n{call}{inspect.cleandoc(thing.__doc__)}\n"
    if thing in (to.Library, to.Op):
        for method, function in vars(thing).items():
            if inspect.isfunction(function) and not method.startswith("_"):
                yield from _entries(f"{name}.{method}", function)


def reference() -> str:
    others = sorted({*to.__all__} - {*language.__all__, "__version__"})
    sections = [
        ("Defining and checking operators", "to", to, others),
        ("Inside a formula", "to", to, language.__all__),
        ("Packaging", "to.packaging", packaging, packaging.__all__),
        ("NumPy and TensorFlow", "to.hosts", hosts, hosts.__all__),
    ]
    parts = [_HEAD]
    for title, prefix, module, names in sections:
        parts.append(f"## {title}\n")
        for name in names:
            parts += _entries(f"{prefix}.{name}", getattr(module, name))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
