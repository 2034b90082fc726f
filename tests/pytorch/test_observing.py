"""to.trace, and the profiler."""

import json
import math

import kinds
import pytest
import torch
from kinds import inputs

import torch_ops as to


def calls_in(folder):
    return [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]


def test_a_trace_lists_each_forward_and_backward_call(tmp_path):
    x, w = inputs(3)
    with to.trace(tmp_path):
        kinds.ruled(kinds.weigh(kinds.named(x, w), w), w).backward(x)
    kinds.named(x, w)
    calls = calls_in(tmp_path)
    assert [(call["op"], call["phase"], call["gradient_of"]) for call in calls] == [
        ("kinds::named", "forward", None),
        ("kinds::weigh", "forward", None),
        ("kinds::ruled", "forward", None),
        ("kinds::ruled_backward", "backward", "kinds::ruled"),
        ("kinds::weigh_backward", "backward", "kinds::weigh"),
        ("kinds::named_backward", "backward", "kinds::named"),
    ]
    assert [tensor["shape"] for tensor in calls[0]["inputs"]] == [[3, 5], [5]]
    assert calls[0]["outputs"][0] == calls[1]["inputs"][0] != calls[0]["inputs"][0]
    assert all(call["seconds"] > 0 for call in calls)
    graph = (tmp_path / "graph.dot").read_text()
    assert all(f"call{k} -> call{k + 1} " in graph for k in (0, 1, 3, 4))


def test_a_checksum_follows_values_and_not_layout(tmp_path, device):
    x, w = torch.ones(3, 5), torch.ones(5)
    with to.trace(tmp_path / "new" / "folder"):
        for same in (x, x.t().contiguous().t(), x.nextafter(2 * x)):
            kinds.named(same, w)
    first, transposed, nudged = (call["inputs"][0] for call in calls_in(tmp_path / "new/folder"))
    assert first == transposed != nudged


def test_a_trace_survives_an_error_and_odd_values(tmp_path):
    @to.Library("observed").formula
    def shifted(x, by: float):
        return x + by

    with pytest.raises(RuntimeError, match="do not broadcast"), to.trace(tmp_path):
        shifted(torch.ones(0, dtype=torch.bfloat16), math.inf)
        torch.func.vmap(torch.func.grad(kinds.pointwise))(torch.ones(5), torch.ones(5))
        kinds.named(torch.ones(2), torch.ones(3))
    first, *others = calls_in(tmp_path)
    assert (first["inputs"][1], len(others)) == ("inf", 2)
    assert (tmp_path / "graph.dot").read_text().endswith("}\n")


def test_the_profiler_shows_each_operator_once_by_name():
    x, w = inputs(3)
    with torch.profiler.profile(record_shapes=True) as profile:
        kinds.weigh(kinds.named(x, w), w).backward(x)
    ours = {e.key: e.count for e in profile.key_averages() if e.key.startswith("kinds::")}
    assert (ours["kinds::named"], ours["kinds::weigh"]) == (1, 1)
    assert {"kinds::named_backward", "kinds::weigh_backward"} <= ours.keys()
    assert next(e for e in profile.events() if e.key == "kinds::named").input_shapes[0] == [3, 5]
