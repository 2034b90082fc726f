"""MkDocs hooks. The repository's files that the manual links to become pages of the site."""

import json
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")
_LANGUAGES = {".py": "python", ".cpp": "cpp", ".cu": "cpp", ".h": "cpp", ".toml": "toml"}


def _page_name(path: str) -> str:
    return re.sub(r"\W", "-", path) + ".md"


def _listing(path: Path) -> str:
    if path.suffix == ".ipynb":
        cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
        forms = {"code": "```python\n{}\n```", "markdown": "{}"}
        return "\n\n".join(forms[c["cell_type"]].format("".join(c["source"])) for c in cells)
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.suffix in {*_LANGUAGES, ".ipynb"}]
        return "\n\n".join([f"# {path.relative_to(ROOT)}", *map(_listing, sorted(files))])
    code = path.read_text(encoding="utf-8")
    return f"## {path.relative_to(ROOT)}\n\n````{_LANGUAGES.get(path.suffix, '')}\n{code}````"


def on_files(files: Any, config: Any) -> None:
    home = (ROOT / "README.md").read_text(encoding="utf-8")
    home = home.replace("](docs/", "](").replace("](examples/", "](../examples/")
    files.append(File.generated(config, "index.md", content=home))
    texts = [file.content_string for file in files.documentation_pages()]
    for path in sorted({path for text in texts for path in _OUTSIDE.findall(text)}):
        files.append(File.generated(config, _page_name(path), content=_listing(ROOT / path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _OUTSIDE.sub(lambda link: f"]({_page_name(link[1])})", markdown)
