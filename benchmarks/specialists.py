"""Our operators against libraries made for one family each. Those not installed are left out."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec

import torch
from measure import Call, forward, medians, training
from report import Settings, Table, operator
from workloads import LAPLACE_8TH, WORKLOADS

Tensors = Sequence[torch.Tensor]


def pystencils_kernel(assignments: object) -> Callable:
    """Vectorised and threaded. It writes only the interior: pystencils has no boundary rules."""
    import pystencils as ps

    config = ps.CreateKernelConfig(target=ps.Target.CurrentCPU, default_dtype="float32")
    config.cpu.openmp.enable = True
    config.cpu.openmp.num_threads = torch.get_num_threads()
    config.cpu.vectorize.enable = True
    config.cpu.vectorize.assume_inner_stride_one = True
    kernel = ps.create_kernel(assignments, config).compile()
    torch.set_flush_denormal(False)  # its library is linked with -Ofast, which turned that on
    return kernel


def _pystencils_call(assignment: object, inputs: dict[str, torch.Tensor]) -> Call:
    kernel = pystencils_kernel(assignment)
    arrays = {name: tensor.detach().numpy() for name, tensor in inputs.items()}

    def run() -> torch.Tensor:
        out = torch.empty(inputs["u"].shape)
        kernel(out=out.numpy(), **arrays)
        return out

    return run


def pystencils_heat(inputs: Tensors) -> Call:
    import pystencils as ps

    u, kappa, out = ps.fields("u, kappa, out: float32[2d]")
    laplacian = u[-1, 0] + u[1, 0] + u[0, -1] + u[0, 1] - 4 * u[0, 0]
    step = ps.Assignment(out[0, 0], u[0, 0] + 0.1 * kappa[0, 0] * laplacian)
    return _pystencils_call(step, dict(zip(("u", "kappa"), inputs)))


def pystencils_wave(inputs: Tensors) -> Call:
    import pystencils as ps

    u, previous, speed, out = ps.fields("u, previous, speed, out: float32[3d]")
    laplacian = 3 * LAPLACE_8TH[0] * u.center
    for k in range(1, 5):
        laplacian += LAPLACE_8TH[k] * sum(u[s, 0, 0] + u[0, s, 0] + u[0, 0, s] for s in (-k, k))
    value = 2 * u.center - previous.center + (0.1 * speed.center) ** 2 * laplacian
    fields = dict(zip(("u", "previous", "speed"), inputs))
    return _pystencils_call(ps.Assignment(out.center, value), fields)


def keops_gauss_sum(x: torch.Tensor, y: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    from pykeops.torch import LazyTensor

    distance2 = ((LazyTensor(x[:, None]) - LazyTensor(y[None])) ** 2).sum(-1)
    return ((-distance2).exp() * LazyTensor(weight[None, :, None])).sum(1)[:, 0]


def warp_heat() -> Callable:
    import warp as wp

    wp.init()
    grid = wp.array2d(dtype=float)

    @wp.kernel
    def step(u: grid, kappa: grid, out: grid):
        i, j = wp.tid()
        h, w = u.shape[0], u.shape[1]
        ring = u[(i + h - 1) % h, j] + u[(i + 1) % h, j] + u[i, (j + w - 1) % w] + u[i, (j + 1) % w]
        out[i, j] = u[i, j] + 0.1 * kappa[i, j] * (ring - 4.0 * u[i, j])

    def launch(tensors: Tensors, gradients: Tensors = ()) -> None:
        arrays, adjoints = ([wp.from_torch(t.detach()) for t in ts] for ts in (tensors, gradients))
        shape = tensors[0].shape
        wp.launch(step, shape, arrays, adj_inputs=adjoints, adjoint=bool(adjoints), device="cpu")

    class Heat(torch.autograd.Function):
        @staticmethod
        def forward(ctx, u, kappa):
            out = torch.empty_like(u)
            launch([u, kappa, out])
            ctx.save_for_backward(u, kappa, out)
            return out

        @staticmethod
        def backward(ctx, seed):
            gradients = torch.zeros_like(seed), torch.zeros_like(seed)
            launch(ctx.saved_tensors, [*gradients, seed.clone()])  # Warp clears the seed
            return gradients

    return Heat.apply


def _contests(settings: Settings) -> Iterator[tuple[str, str, str, Call, Call]]:
    """The workload, the peer, the mode, its call and ours."""
    chosen = settings.chosen(WORKLOADS)
    for name, stencil in (("heat", pystencils_heat), ("wave", pystencils_wave)):
        if name in chosen and find_spec("pystencils") and not settings.quick:
            inputs = settings.inputs(chosen[name])
            theirs, ours = stencil(inputs), forward(operator(chosen[name]), inputs)
            interior = (slice(4, -4),) * inputs[0].dim()
            _check(theirs()[interior], ours()[interior])
            yield name, "pystencils", "forward", theirs, ours
    for name, peer, module, make in (
        ("gauss_sum", "KeOps", "pykeops", lambda: keops_gauss_sum),
        ("heat", "Warp", "warp", warp_heat),
    ):
        if name in chosen and find_spec(module) and not settings.quick:
            inputs, functions = settings.inputs(chosen[name]), (make(), operator(chosen[name]))
            seed = torch.randn_like(functions[1](*inputs))
            for mode, calls in (
                ("forward", [forward(f, inputs) for f in functions]),
                ("forward + backward", [training(f, inputs, seed) for f in functions]),
            ):
                _check(calls[0](), calls[1]())
                yield name, peer, mode, calls[0], calls[1]


def _check(theirs: object, ours: object) -> None:
    torch.testing.assert_close(theirs, ours, rtol=1e-3, atol=1e-3)


def specialists(settings: Settings) -> Iterator[Table]:
    table = Table("Specialists", ["workload", "peer", "mode", "peer, ms", "ours, ms", "speed-up"])
    with contextlib.redirect_stdout(sys.stderr):  # the peers announce their builds
        for *labels, theirs, ours in _contests(settings):
            peer, own = medians({"peer": theirs, "ours": ours}, settings.rounds).values()
            table.rows.append([*labels, 1e3 * peer, 1e3 * own, peer / own])
    yield table
