"""What earlier releases stored still runs, on the kernels that they built. See `store.py`."""

import platform
import zipfile
from pathlib import Path

import pytest

FOLDERS = sorted(Path(__file__).parent.glob("format_*"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_wheel_a_pickle_and_an_exported_program(folder, run_python, empty_cache, tmp_path):
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    run_python(
        f"""
        import torch

        pickled = torch.load({str(folder / "model.pt")!r}, weights_only=False)
        exported = torch.export.load({str(folder / "model.pt2")!r}).module()
        x = torch.randn(3, 5, requires_grad=True)
        for model in (pickled, exported):
            expected = (torch.tanh(x.roll(1, 1) * model.weight) + x.mean(1, True) / 2) ** 2
            torch.testing.assert_close(model.weight, torch.arange(5.0))
            torch.testing.assert_close(*(
                (y, torch.autograd.grad(y.sum(), (x, model.weight))) for y in (model(x), expected)
            ))
        """,
        TORCH_OPS_NO_JIT=1,
    )
