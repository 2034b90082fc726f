"""What the tests ask of a stored `broad` package. Each runs in a process of its own."""

import ctypes
import importlib.util
import sys
import warnings
from pathlib import Path

import torch

CASES_FILE = "cases.pt"


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def values_and_gradients(function, tensors, attributes):
    outputs = as_tuple(function(*tensors, **attributes))
    total = sum(torch.sin(y).sum() for y in outputs if y.requires_grad)
    leaves = [x for x in tensors if x.requires_grad]
    if not isinstance(total, torch.Tensor):
        return [*outputs, *map(torch.zeros_like, leaves)]
    return [*outputs, *torch.autograd.grad(total, leaves, materialize_grads=True)]


def assert_near(got, expected, name):
    for ours, theirs in zip(got, expected, strict=True):
        allowed = 1e-3 * (1 + theirs.double().abs().max().item()) if theirs.numel() else 0
        torch.testing.assert_close(
            ours.double(), theirs.double(), rtol=0, atol=allowed, msg=lambda m: f"{name}: {m}"
        )


def widened(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def with_python():
    """Compares with plain PyTorch in float64, and saves its results for `without_python`."""
    warnings.filterwarnings("error", message=".*will not use the prebuilt")
    from broad import deep, wide

    cases = {}
    for name, (plain, tensors, attributes) in wide.CASES.items():
        expected = values_and_gradients(plain, list(map(widened, tensors)), attributes)
        got = values_and_gradients(getattr(wide.lib, name), tensors, attributes)
        assert_near(got, expected, name)
        cases[name] = tensors, attributes, expected
    assert len(cases) > 45
    torch.save(cases, CASES_FILE)

    x, w = wide.pair()
    y = x.clone()
    wide.weigh_in_place(y, w)
    assert_near([y, *torch.autograd.grad(y.sum(), x)], [x * x * w, 2 * x * w], "in place")

    for name in ("grad", "second", "jvp"):
        got, expected = (
            deep.TRANSFORMS[name](f)(*deep.inputs()) for f in (deep.loss, deep.plain_loss)
        )
        assert_near(got, expected, name)


def load_without_python(extension):
    runtime, package = (
        Path(importlib.util.find_spec(name).origin).parent for name in ("torch_ops", "broad")
    )
    ctypes.CDLL(str(runtime / "libtorch_ops.so"))
    torch.ops.load_library(str(package / extension))


def without_python():
    load_without_python("_wide.so")
    for name, (tensors, attributes, expected) in torch.load(CASES_FILE).items():
        got = values_and_gradients(getattr(torch.ops.wide, name), tensors, attributes)
        assert_near(got, expected, name)
    assert "torch_ops" not in sys.modules


def graphs(folder, names):
    from broad import deep

    for name in names:
        graph = torch.export.load(Path(folder, "broad", f"{name}.pt2"))
        assert any(node.target is torch.ops.torch_ops.call.default for node in graph.graph.nodes)
        expected = deep.TRANSFORMS[name](deep.plain_loss)(*deep.inputs())
        assert_near(graph.module()(*deep.inputs()), expected, name)
