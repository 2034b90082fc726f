import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import torch_ops as to

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def lltm():
    return runpy.run_path(EXAMPLES / "lltm" / "lltm.py")


@pytest.fixture(scope="module")
def nms():
    return runpy.run_path(EXAMPLES / "nms" / "nms.py")["nms"]


def test_the_lltm_cell_matches_pytorch_and_passes_gradcheck(lltm, device):
    module = lltm["LLTM"](3, 5).double()
    x, hidden, cell = (
        torch.randn(4, n, dtype=torch.float64, requires_grad=True) for n in (3, 5, 5)
    )
    input_gate, output_gate, candidate = module.linear(torch.cat([hidden, x], 1)).chunk(3, 1)
    new_cell = cell + input_gate.sigmoid() * F.elu(candidate)
    expected = output_gate.sigmoid() * new_cell.tanh(), new_cell
    torch.testing.assert_close(module(x, hidden, cell), expected)
    assert torch.autograd.gradcheck(module, (x, hidden, cell))


def test_the_lltm_cell_gives_the_same_numbers_compiled(lltm, prepare, device):
    module, inputs = lltm["LLTM"](3, 5), [torch.randn(4, n) for n in (3, 5, 5)]

    def results(function):
        hidden, cell = function(*inputs)
        return hidden, cell, torch.autograd.grad((hidden * cell).sum(), module.linear.weight)

    torch.testing.assert_close(results(prepare(module)), results(module))


def test_the_relu_example_serves_half_precision_to_second_order(device):
    relu = runpy.run_path(EXAMPLES / "relu" / "relu.py")["relu"]
    x = torch.tensor([-1, 0, 3], dtype=torch.bfloat16, requires_grad=True)
    (first,) = torch.autograd.grad((relu(x) ** 2).sum(), x, create_graph=True)
    assert first.tolist() == [0, 0, 6]
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [0, 0, 2]


def test_the_lltm_cell_trains(lltm, device):
    losses = lltm["train"](steps=150)
    assert losses[-1] < losses[0] / 20


def plain_nms(boxes, scores, threshold):
    corners = torch.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = (torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - corners).clamp(min=0).prod(2)
    areas = shared.diagonal()
    overlap = shared / (areas[:, None] + areas - shared)
    kept = []
    for k in scores.argsort(descending=True).tolist():
        if not (overlap[k, kept] > threshold).any():
            kept.append(k)
    return kept


def random_boxes(count, dtype=torch.float32):
    corners = torch.rand(count, 2, dtype=dtype)
    return torch.cat([corners, corners + 0.3], 1), torch.rand(count, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [0, 1, 200])
def test_nms_keeps_what_plain_pytorch_keeps(nms, count, dtype):
    boxes, scores = random_boxes(count, dtype)
    assert nms(boxes, scores, 0.3).tolist() == plain_nms(boxes, scores, 0.3)


def test_nms_compiles_with_a_size_that_depends_on_the_data(nms, prepare):
    compiled = prepare(lambda b, s: b[nms(b, s)] * 2)
    boxes, scores = random_boxes(50)
    assert torch.equal(compiled(boxes, scores), boxes[plain_nms(boxes, scores, 0.5)] * 2)
    to.check(nms, boxes, scores)


def test_nms_refuses_other_shapes(nms):
    with pytest.raises(RuntimeError, match=r"shape \[n, 4\], not \[3, 5\]"):
        nms(torch.ones(3, 5), torch.ones(3))
