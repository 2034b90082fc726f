"""Each example in examples/formulas against its plain PyTorch version, and the demo."""

import re
import runpy
from math import inf

import pytest
import torch

from examples.formulas import (
    cross_entropy,
    lattice_boltzmann,
    layer_norm,
    particle_to_grid,
    sparse_product,
    state_space,
    stereo,
    waveform_inversion,
)
from tests.common import assert_close_with_gradients


def compare(module, name, *arguments, **tolerances):
    inputs = [x.requires_grad_() for x in arguments if torch.is_tensor(x) and x.is_floating_point()]
    results = [getattr(module, name + suffix)(*arguments) for suffix in ("", "_torch")]
    assert_close_with_gradients(*results, inputs, **tolerances)


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64)


def test_layer_norm(device):
    compare(layer_norm, "add_layer_norm", *doubles(2, 3, 5, 67), *doubles(2, 67))


def test_layer_norm_of_narrow_activations(device):
    activations = torch.randn(2, 5, 67, dtype=torch.bfloat16)
    compare(layer_norm, "add_layer_norm", *activations, *torch.randn(2, 67), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy(smoothing, device):
    logits, labels = 30 * doubles(2, 3, 67), torch.tensor([[0, 66, -100], [5, 5, 20]])
    if not smoothing:
        logits[..., 7] = -inf
    compare(cross_entropy, "cross_entropy", logits, labels, smoothing)


def test_sparse_product(device):
    matrix = doubles(23, 31) * (torch.rand(23, 31) < 0.1)
    matrix[[0, 7, 22]] = 0
    compare(sparse_product, "sparse_product", *sparse_product.compress(matrix), doubles(31, 19))


def test_particle_to_grid(device):
    compare(particle_to_grid, "deposit", 20 * doubles(500, 2), doubles(500), 13)


def test_lattice_boltzmann_step(device):
    f = 0.1 + 0.02 * torch.rand(2, 9, 5, 37)
    compare(lattice_boltzmann, "step", f, torch.tensor(1.2), rtol=1e-4, atol=1e-4)


def test_a_shear_wave_decays_as_theory_says():
    omega = torch.tensor(1.0, requires_grad=True)
    viscosity = lattice_boltzmann.measured_viscosity(omega)
    viscosity.backward()
    assert (viscosity.item(), omega.grad.item()) == pytest.approx((1 / 6, -1 / 3), rel=0.02)


def test_stereo_operators(device):
    compare(stereo, "matching_cost", *doubles(2, 13, 37), 6, 0.5)
    cost = doubles(6, 13, 37)
    compare(stereo, "best_disparity", cost)


def test_stereo_on_the_motorcycle(tmp_path):
    pytest.importorskip("skimage")
    median, wrong = stereo.main(tmp_path / "stereo.png")
    assert median < 0.5 and wrong < 0.2
    assert (tmp_path / "stereo.png").read_bytes().startswith(b"\x89PNG")


def test_the_inversion_recovers_the_model(tmp_path):
    survey = (
        torch.rand(9, 11) / 4,
        torch.randn(12),
        torch.tensor([[2, 3], [5, 5]]),
        torch.tensor([[4, 4]]),
    )
    compare(waveform_inversion, "shoot", torch.rand(9, 11) / 2, *survey, rtol=1e-3, atol=1e-4)
    before, after = waveform_inversion.main(tmp_path / "inversion.png", iterations=15)
    assert after < 0.7 * before
    assert (tmp_path / "inversion.png").read_bytes().startswith(b"\x89PNG")


def test_the_state_space_model_learns_the_digits():
    u, delta, A, B, C = (
        torch.rand(shape) for shape in [(2, 7, 5)] * 2 + [(5, 16)] + [(2, 7, 16)] * 2
    )
    compare(state_space, "selective_scan", u, delta, -A, B, C, rtol=1e-3, atol=1e-4)
    assert state_space.main(epochs=4) > 0.7


@pytest.mark.parametrize(
    ("module", "printed"),
    [
        (cross_entropy, r"tensor\(\[\d\.\d+, 0\.0+, \d\.\d+, \d\.\d+\]\)"),  # one label is ignored
        (lattice_boltzmann, r"viscosity 0\.1[67]\d* .* slope in omega -0\.3[23]"),
        (layer_norm, r"::add_layer_norm\((.|\n)*\ngradient:\n(.|\n)*grad_weight\["),
        (particle_to_grid, r"particles (\d+)\.\d+, on the grid \1\."),
        (sparse_product, r"::sparse_product\((.|\n)*\ngradient:\n(.|\n)*grad_dense\["),
    ],
    ids=lambda value: getattr(value, "__name__", "").rpartition(".")[2],
)
def test_an_example_runs_as_a_script(module, printed, capsys):
    runpy.run_path(module.__file__, run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)


def test_the_demo_restores_a_photograph(tmp_path, capsys):
    pytest.importorskip("skimage")
    from torch_ops._cli import demo

    assert demo.main(["--iterations", "30", "--output", str(tmp_path / "demo.png")]) == 0
    before, after = re.search(r"([\d.]+) dB noisy, ([\d.]+) dB", capsys.readouterr().out).groups()
    assert float(after) > float(before) + 3
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit):
        demo.main(["--output", str(tmp_path / "missing" / "demo.png")])
    assert "there is no folder" in capsys.readouterr().err
