"""`make tidy`: runs clang-tidy on the files given.

Nearly all of its time goes to parsing PyTorch's and the standard library's headers, so the files of
one folder of `csrc` are checked together, as one translation unit.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from torch_ops._build.ninja import job_count
from torch_ops._build.pytorch import torch_cflags

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ["csrc", "csrc/include", "csrc/include/torch_ops/foreign"]
FLAGS = [
    *torch_cflags(python=True),
    *(f"-I{ROOT / folder}" for folder in FOLDERS),
    "-DTORCH_EXTENSION_NAME=_C",
    "-ferror-limit=0",
]
# The hosts that are compiled on the user's machine: the package that has their headers, and where.
HOST_HEADERS = {"numpy": "_core/include", "tensorflow": "include"}


def flags_for(unit: Path) -> list[str]:
    host = unit.parent.name
    if host not in HOST_HEADERS:
        return FLAGS
    package = find_spec(host)
    if package is None or package.origin is None:
        sys.exit(f"checking {unit} needs the headers of {host}: install it")
    # First, since PyTorch ships other versions of some of TensorFlow's headers.
    return ["-isystem", str(Path(package.origin).parent / HOST_HEADERS[host]), *FLAGS]


def run(unit: Path) -> str:
    """The findings in `unit` and in what it includes from this project."""
    tool = Path(sys.executable).with_name("clang-tidy")
    command = [str(tool), "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(unit)]
    result = subprocess.run([*command, "--", *flags_for(unit)], capture_output=True, text=True)
    return result.stdout or result.stderr or f"{unit}: failed\n" if result.returncode else ""


def check(files: list[Path]) -> str:
    if len(files) == 1:
        return run(files[0])
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.write("".join(f'#include "{file}"\n' for file in files))
        unit.flush()
        findings = run(Path(unit.name))
    if "[clang-diagnostic-error]" not in findings:
        return findings
    # Files whose private names clash are parted. A real error ends up alone, and is reported.
    faulty = set(re.findall(r"^(.+?):\d+:\d+: error: .*clang-diagnostic-error", findings, re.M))
    apart = [file for file in files if str(file) in faulty]
    if len(apart) in (0, len(files)):
        apart = files[::2]
    return check(apart) + check([file for file in files if file not in apart])


def main(paths: list[str]) -> int:
    batches = defaultdict(list)
    for file in sorted(Path(os.path.abspath(path)) for path in paths):
        batches[file.parent if file.is_relative_to(ROOT / "csrc") else file].append(file)
    # The batches that include a framework take longest, and so start first.
    order = sorted(batches, key=lambda folder: folder.name not in ("torch", "tensorflow", "python"))
    with ThreadPoolExecutor(job_count()) as pool:
        findings = "".join(pool.map(check, (batches[key] for key in order)))
    print(findings, end="")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
