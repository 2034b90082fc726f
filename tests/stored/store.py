"""Saves what users store, as this release writes it: `python store.py format_2`.

Run it once when a format changes. Earlier folders are never written again.
"""

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent


def store(folder, source):
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--use-pep517"]
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", *options, "-w", folder, source], check=True
    )
    sys.path.insert(0, str(source))
    model = importlib.import_module("kept").Model()
    torch.save(model, folder / "model.pt")
    batch = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(model, (torch.zeros(2, 5),), dynamic_shapes=batch)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds local paths
    torch.export.save(program, folder / "model.pt2")


if __name__ == "__main__":
    target = HERE / sys.argv[1]
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        store(target, shutil.copytree(HERE / "source", Path(scratch, "source")))
