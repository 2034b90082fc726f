"""The digits classifier and the notebook."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def digits(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "digits")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES / "digits"), prepend=":")
    return __import__("digits")


def test_the_classifier_trains_as_with_the_builtin_activation(digits):
    def losses(activation, wrap=lambda model: model):
        torch.manual_seed(0)
        return digits.train(wrap(digits.Classifier(activation)), digits.load()[0])

    expected = losses(torch.nn.functional.silu)
    assert expected[-1] < expected[0] / 10
    assert_close(losses(digits.silu), expected, rtol=1e-3, atol=1e-5)
    compiled = losses(digits.silu, lambda model: torch.compile(model, fullgraph=True))
    assert_close(compiled, expected, rtol=1e-3, atol=1e-5)


FORMATS = {
    "export": (torch.export.save, "torch.export.load('model.pt2').module()"),
    "aotinductor": (
        lambda program, path: torch._inductor.aoti_compile_and_package(program, package_path=path),
        "torch._inductor.aoti_load_package('model.pt2')",
    ),
}


@pytest.mark.parametrize("form", ["export", pytest.param("aotinductor", marks=pytest.mark.slow)])
def test_a_fresh_process_gives_the_same_predictions(form, digits, run_python, tmp_path):
    training, testing = digits.load()
    model = digits.Classifier()
    digits.train(model, training)
    save, load = FORMATS[form]
    save(digits.export(model), str(tmp_path / "model.pt2"))
    printed = run_python(f"""
        import digits, torch, torch._inductor.codecache
        print({load}(digits.load()[1].tensors[0]).argmax(1).tolist())
    """)
    images, labels = testing.tensors
    predicted = model(images).argmax(1)
    assert printed == f"{predicted.tolist()}\n"
    assert (predicted == labels).float().mean() > 0.85


def test_the_notebook_runs(tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(EXAMPLES / "notebook" / "activation.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert len({o.data["image/png"] for o in outputs if "image/png" in o.get("data", {})}) == 3
    printed = "".join(output.get("text", "") for output in outputs)
    assert "at -1: -0.269" in printed and "at -1: -0.303" in printed
    assert "learned beta: 4.00" in printed


def test_the_tutorial_trains_and_ends_with_a_wheel(tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(EXAMPLES / "notebook" / "tutorial.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "step 300: loss 0.00" in printed and "snakes-0.1.0-py3-none-linux" in printed
