"""Saves what users store, as the torch-ops on `PYTHONPATH` writes it.

    python store.py format_2 kept broad graphs tensorflow fingerprints

Run it once when a format changes. Earlier folders are never written again. `keys` lists what
format 1 called its kernels, and `inductor` is tied to one PyTorch and CPU, so a slow test makes it.
"""

import importlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import torch_ops as to

HERE = Path(__file__).resolve().parent
# The benchmark's formulas, the random generator and some kernels, as format 1's release had them.
BORROWED = (
    *("held_out.py", "tuning.py", "workloads.py"),
    *("programs.py", "reference.py", "trials.py"),
    *("kinds.cpp", "kinds_foreign.cc"),
)


def build_wheel(source, folder):
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--use-pep517"]
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", *options, "-w", folder, source], check=True
    )


def save_without_paths(program, file):
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, file)


def installed(module, folder, scratch):
    (wheel,) = folder.glob("broad/*.whl")
    if not (scratch / "site").exists():
        zipfile.ZipFile(wheel).extractall(scratch / "site")
        sys.path.insert(0, str(scratch / "site"))
    return importlib.import_module(f"broad.{module}")


def exported(deep, transform):
    # PyTorch cannot save a graph that still holds torch.func's own calls.
    graph = make_fx(deep.TRANSFORMS[transform](deep.loss))(*deep.inputs())
    return torch.export.export(graph, deep.inputs())


def kept(folder, scratch):
    source = shutil.copytree(HERE / "source", scratch / "source")
    build_wheel(source, folder)
    sys.path.insert(0, str(source))
    model = importlib.import_module("kept").Model()
    torch.save(model, folder / "model.pt")
    batch = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(model, (torch.zeros(2, 5),), dynamic_shapes=batch)
    save_without_paths(program, folder / "model.pt2")


def broad(folder, scratch):
    source = shutil.copytree(HERE / "broad_source", scratch / "broad_source")
    (first,) = HERE.glob("format_1/broad/*.whl")
    zipfile.ZipFile(first).extractall(source, [f"broad/{name}" for name in BORROWED])
    build_wheel(source, folder / "broad")


def graphs(folder, scratch):
    deep = installed("deep", folder, scratch)
    for transform in deep.TRANSFORMS:
        save_without_paths(exported(deep, transform), folder / "broad" / f"{transform}.pt2")


def inductor(folder, scratch):
    program = exported(installed("deep", folder, scratch), "grad")
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "inductor.pt2"))


def tensorflow(folder, scratch):
    import tensorflow as tf

    deep, wide = (installed(module, folder, scratch) for module in ("deep", "wide"))
    first, weigh = map(to.hosts.as_tensorflow, (deep.exp_first, wide.weigh))

    def derivatives(a, b):
        with tf.GradientTape() as outer:
            outer.watch([a, b])
            with tf.GradientTape() as inner:
                inner.watch([a, b])
                y = first(a, b)
            slopes = inner.gradient(y, [a, b], a)
        return y, *slopes, outer.gradient(slopes[0], a, b)

    model, row = tf.Module(), tf.TensorSpec([None], tf.float32)
    model.derivatives = tf.function(derivatives, [row, row])
    model.weigh = tf.function(lambda x, w: weigh(x, w), [row, row])
    tf.saved_model.save(model, folder / "broad" / "saved_model")


def keys(folder, scratch):
    installed("wide", folder, scratch)
    importlib.import_module("keys").record(folder)


def fingerprints(folder, scratch):
    installed("wide", folder, scratch)
    (folder / "fingerprints.txt").write_text(importlib.import_module("keys").fingerprints())


if __name__ == "__main__":
    target = HERE / sys.argv[1]
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[2:]:
            globals()[part](target, Path(temporary))
