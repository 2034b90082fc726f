"""A fused function under torch.compile and torch.export."""

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to
from tests.common import assert_close_with_gradients
from tests.fuse.test_staleness import Block

GAIN = 2.0


@to.fuse
def scaled(x, shift=1):
    return (x.sin() * GAIN + shift).t(), x.shape[0]


@pytest.fixture
def graphs():
    torch.compiler.reset()
    return []


def compiled(function, graphs, **options):
    def backend(graph, _):
        graphs.append([str(n.target) for n in graph.graph.nodes if n.op.startswith("call")])
        return graph

    return torch.compile(function, backend=backend, fullgraph=True, **options)


def test_with_static_shapes_it_is_one_operator_and_sees_changes(graphs, monkeypatch):
    module, x = to.fuse(Block()), torch.randn(2, 3, requires_grad=True)
    step = compiled(lambda x: module(x), graphs, dynamic=False)
    for change in (
        id,
        lambda m: m.eval(),
        lambda m: setattr(m, "weight", torch.nn.Parameter(torch.ones(3))),
    ):
        change(module)
        assert_close_with_gradients(step(x), Block.forward(module, x), [x, module.weight])
    assert all(len(graph) == 1 and "torch_ops_fused" in graph[0] for graph in graphs)

    step = compiled(lambda x: scaled(x, shift=3), graphs, dynamic=False)
    for gain in (2.0, 5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert_close(step(x), scaled.__wrapped__(x, 3))
        assert not any("sin" in target for target in graphs[-1])


def test_a_decorated_method(graphs):
    class Gain(torch.nn.Module):
        @to.fuse
        def forward(self, x):
            return x.sin() * GAIN

    module, x = Gain(), torch.randn(3, requires_grad=True)
    step = compiled(lambda x: module(x), graphs, dynamic=False)
    assert_close_with_gradients(step(x), x.sin() * GAIN, [x])


def test_with_symbolic_shapes_and_under_export_pytorch_traces_it(graphs):
    step = compiled(lambda x: scaled(x)[0], graphs, dynamic=True)
    for size in (3, 4):
        assert_close(step(x := torch.randn(size, 5)), scaled.__wrapped__(x)[0])
    assert len(graphs) == 1 and "sin" in graphs[0]
    module, x = to.fuse(Block()), torch.randn(4, 3)
    for strict in (False, True):
        program = torch.export.export(
            module, (x,), dynamic_shapes=[{0: torch.export.Dim("b")}], strict=strict
        )
        assert "torch_ops" not in program.graph_module.code
        assert_close(program.module()(x[:2]), Block.forward(module, x[:2]))
    assert_close(torch.fx.symbolic_trace(torch.nn.Sequential(module))(x), Block.forward(module, x))


def test_a_write_and_the_backward_under_aot_autograd(graphs):
    halve, module = to.fuse(lambda x: x.mul_(0.5)), to.fuse(Block())
    step = torch.compile(
        lambda x, state: module(x) * halve(state), backend="aot_eager", fullgraph=True
    )
    x, state = torch.randn(2, 3, requires_grad=True), torch.ones(3)
    assert_close_with_gradients(step(x, state), Block.forward(module, x) / 2, [x, module.weight])
    assert state.tolist() == [0.5] * 3


def test_a_recurrent_cell_whose_gates_are_written_piece_by_piece():
    cell, x = torch.nn.GRUCell(32, 32), torch.randn(11, 32, requires_grad=True)
    expected = cell(x, 2 * x)
    assert_close_with_gradients(to.fuse(cell)(x, 2 * x), expected, [x, *cell.parameters()])
