"""lbmpy's update rules through `lib.assignments`, beside pystencils' own kernels for them."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from unittest import mock

import torch
from measure import Call, medians
from report import Settings, Table
from specialists import pystencils_kernel

import torch_ops as to

# The stencil, the collision and the grid.
RULES = {
    "d2q9_srt": ("D2Q9", "SRT", (1000, 1000)),
    "d2q9_mrt": ("D2Q9", "MRT", (1000, 1000)),
    "d3q19_srt": ("D3Q19", "SRT", (100, 80, 60)),
    "d3q19_mrt": ("D3Q19", "MRT", (100, 80, 60)),
    "d3q27_cumulant": ("D3Q27", "CUMULANT", (100, 80, 60)),
}
RATE = 1.3
COLUMNS = [
    "rule", "layout", "pystencils, ms", "forward, ms", "forward / pystencils",
    "backward / forward", "backward's build, s",
]  # fmt: skip


def _rule(stencil_name: str, method: str, layout: str) -> tuple[object, int]:
    """The assignments that pull and collide, and the number of populations."""
    import lbmpy
    import pystencils as ps
    import sympy

    stencil = lbmpy.LBStencil(stencil_name)
    src, dst = ps.fields(
        f"src({stencil.Q}), dst({stencil.Q}): float32[{stencil.D}d]", layout=layout
    )
    config = lbmpy.LBMConfig(
        stencil=stencil,
        method=lbmpy.Method[method],
        relaxation_rate=sympy.Symbol("omega"),
        compressible=True,
    )
    fields = lbmpy.LBMOptimisation(symbolic_field=src, symbolic_temporary_field=dst)
    return lbmpy.create_lb_update_rule(lbm_config=config, lbm_optimisation=fields), stencil.Q


def _check_gradient(op: to.Op, src: torch.Tensor, seed: torch.Tensor, backward: Call) -> None:
    """Against a central difference along a direction that the gradient itself gives."""
    (gradient,) = backward()
    step = 1e-3 * gradient
    change = (op(src + step, RATE) - op(src - step, RATE)).double() / 2
    torch.testing.assert_close(
        (change * seed).sum(), (gradient.double() * step).sum(), rtol=1e-3, atol=0
    )


def _rows(name: str, settings: Settings) -> Iterator[list[str | float]]:
    stencil, method, grid = RULES[name]
    grid = (19,) * len(grid) if settings.quick else grid
    rule, populations = _rule(stencil, method, "fzyx")
    op = to.Library("lattices").assignments(name, rule, "circular", layout="input")
    theirs = pystencils_kernel(rule)

    # lbmpy keeps each population whole, with its first axis innermost.
    own = 0.01 * torch.rand(populations, *reversed(grid)).permute(*range(len(grid), -1, -1))

    def peer() -> torch.Tensor:
        dst = torch.empty_like(own)
        theirs(src=own.numpy(), dst=dst.numpy(), omega=RATE)
        return dst

    interior = (slice(1, -1),) * len(grid)
    for layout, src in (("lbmpy's", own), ("row-major", own.contiguous())):
        leaf, seed = src.detach().requires_grad_(), torch.randn_like(src)
        dst = op(leaf, RATE)
        torch.testing.assert_close(dst[interior], peer()[interior])
        calls = {
            "peer": peer,
            "forward": lambda src=src: op(src, RATE),
            "backward": lambda a=(dst, leaf, seed): torch.autograd.grad(*a, retain_graph=True),
        }
        start = time.perf_counter()
        calls["backward"]()
        build = time.perf_counter() - start
        _check_gradient(op, src, seed, calls["backward"])
        other, forward, backward = medians(calls, settings.rounds).values()
        yield [name, layout, 1e3 * other, 1e3 * forward, forward / other, backward / forward, build]


def lattices(settings: Settings) -> Iterator[Table]:
    table = Table("Lattice Boltzmann", COLUMNS)
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict("os.environ", TORCH_OPS_CACHE_DIR=empty),
        contextlib.redirect_stdout(sys.stderr),
    ):
        for name in settings.chosen(RULES) if find_spec("lbmpy") else ():
            table.rows += _rows(name, settings)
    yield table
