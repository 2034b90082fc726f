"""pystencils' flow graphs and patches."""

import pytest
import sympy as sp
import torch

import torch_ops as to
from tests.formulas.test_pystencils import doubles, run_pystencils

ps = pytest.importorskip("pystencils")
lib = to.Library("flow_graphs")


def test_blocks_and_cases_match_pystencils():
    u, v, w = ps.fields("u, v, w: float64[2d]")
    t, slope, chosen, gain = sp.symbols("t slope chosen gain")

    @ps.flow.block
    def differences(let):
        let[t] = u[1, 0] - u[-1, 0]
        let.export[slope] = gain * t

    @ps.flow.cases(preds=[differences])
    def limiter(cases):
        @cases.case(slope > 0.2)
        def steep(let):
            let[t] = sp.sqrt(slope)
            let.export[chosen] = t + 1

        @cases.case(slope > -0.2)
        def flat(let):
            let.export[chosen] = slope**2

        @cases.case(True)
        def falling(let):
            let.export[chosen] = u[0, 1]

    @ps.flow.block(preds=[limiter])
    def update(let):
        let[t] = 3 * chosen
        let.store[v.center] = t + u.center

    @ps.flow.guarded_block(u.center > 0.5)
    def mark(let):
        let.store[w.center] = u[0, -1] ** 2

    graph = ps.flow.tie(update, mark)
    field = doubles(9, 11)
    expected = {name: torch.zeros(9, 11, dtype=torch.float64) for name in "vw"}
    run_pystencils(graph, u=field, gain=0.7, **expected)
    for source in (graph, ps.flow.Operator(graph)):
        op = lib.assignments("limited", source)
        for result, wanted in zip(op(field, 0.7), expected.values()):
            torch.testing.assert_close(result[1:-1, 1:-1], wanted[1:-1, 1:-1])
    assert torch.autograd.gradcheck(op, (doubles(4, 5), 0.7))
    torch.testing.assert_close(lib.assignments("one_block", update)(field, 0.7), op(field, 0.7)[0])


def test_a_field_that_is_read_keeps_what_no_case_stores():
    u = ps.fields("u: float64[1d]")

    @ps.flow.guarded_block(u.center > 0.5)
    def halve(let):
        let.store[u.center] = u.center / 2

    x = doubles(20)
    torch.testing.assert_close(lib.assignments("halve", halve)(x), torch.where(x > 0.5, x / 2, x))


def test_a_store_is_seen_after_it_but_not_by_the_conditions():
    f, g = ps.fields("f, g: float64[1d]")
    x = sp.Symbol("x")

    @ps.flow.cases
    def update(cases):
        @cases.case(f.center < 0.5)
        def small(let):
            let.store[f.center] = f.center + 1
            let[x] = 2 * f.center
            let.store[g.center] = x

        @cases.case(f.center > 0.75)
        def large(let):
            let.store[f.center] = 0

    start = doubles(20)
    expected = {"f": start.clone(), "g": torch.zeros_like(start)}
    run_pystencils(ps.flow.tie(update), **expected)
    torch.testing.assert_close(lib.assignments("ordered", update)(start), (*expected.values(),))


def test_a_reduction_is_refused():
    u = ps.fields("u: float64[1d]")

    @ps.flow.block
    def total(let):
        let.reduce[ps.TypedSymbol("s", "float64"), "+"] = u.center

    with pytest.raises(ValueError, match="Reduce of s"):
        lib.assignments("total", total)


@pytest.mark.parametrize("size", [None, (4,)])
def test_a_patch_has_one_more_vertex_than_cells(size):
    patch = ps.grids.Patch("rod", (1,), num_cells=size)
    nodes = ps.grids.TensorField("nodes", patch.vertices)
    cells = ps.grids.TensorField("cells", patch.cells)
    difference = lib.assignments(f"difference{bool(size)}", {cells(): nodes[1]() - nodes()})
    spread = lib.assignments(f"spread{bool(size)}", {nodes(): cells[-1]() + cells()})
    x = doubles(5)
    torch.testing.assert_close(difference(x), x.diff())
    assert spread(torch.ones(4)).tolist() == [1, 2, 2, 2, 1]
    assert torch.autograd.gradcheck(difference, x)
