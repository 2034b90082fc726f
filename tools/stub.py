"""`make stub` writes `torch_ops/_C.pyi` from the built bindings. `--check` only compares."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11_stubgen

from torch_ops._core.loader import _C

STUB = Path(__file__).resolve().parent.parent / "torch_ops" / "_C.pyi"
HEADER = "# Generated from csrc/python by `make stub`.\n"


def generate() -> str:
    with tempfile.TemporaryDirectory() as folder:
        pybind11_stubgen.main(["--exit-code", "--output-dir", folder, _C.__name__])
        text = HEADER + Path(folder, "torch_ops", STUB.name).read_text()
    text = re.sub(r"(?m)^(\w+: int) = \d+$", r"\1", text)  # an address differs from run to run
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(STUB)]
    return subprocess.check_output(command, input=text, text=True)


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        STUB.write_text(generate())
    elif STUB.read_text() != generate():
        sys.exit("torch_ops/_C.pyi does not match csrc/python: run `make stub`")
