"""Operators from pystencils assignments, against pystencils' own kernels and plain PyTorch."""

import numpy as np
import pytest
import sympy as sp
import torch

import torch_ops as to

ps = pytest.importorskip("pystencils")
lib = to.Library("from_pystencils")


def run_pystencils(assignments, **arguments):
    """Runs pystencils' own compiled kernel, which writes to the tensors."""
    arrays = {k: v.detach().numpy() if torch.is_tensor(v) else v for k, v in arguments.items()}
    kernel = ps.create_kernel(assignments).compile()
    torch.set_flush_denormal(False)  # its library is linked with -Ofast, which turned that on
    kernel(**arrays)


def doubles(*shape):
    return torch.rand(shape, dtype=torch.float64, requires_grad=True)


def test_importing_the_package_does_not_load_pystencils(run_python):
    assert run_python("import sys, torch_ops; print('pystencils' in sys.modules)") == "False\n"


def test_a_square_of_float32_fields(device):
    x, y = ps.fields("x, y: float32[2d]")
    square = lib.assignments("square", [ps.Assignment(y.center, x.center**2)])
    a = torch.randn(5, 37, requires_grad=True)
    result = torch.ops.from_pystencils.square(a)
    result.backward(torch.ones_like(a))
    torch.testing.assert_close((result, a.grad), (a * a, 2 * a))
    with pytest.raises(RuntimeError, match="float32"):
        square(a.double())


def test_an_offset_on_fields_of_fixed_shape(device):
    x, y = ps.fields("x, y: float64[32,32]")
    offset = lib.assignments("offset", ps.Assignment(y.center, 5 + x.center))
    a = doubles(32, 32)
    offset(a).backward(torch.ones_like(a))
    torch.testing.assert_close((offset(a), a.grad), (5 + a, torch.ones_like(a)))
    with pytest.raises(RuntimeError, match="32"):
        offset(doubles(32, 31))


def test_diffusion_matches_pystencils_on_the_interior():
    u, kappa, result = ps.fields("u, kappa, result: float64[2d]")
    dt, laplacian = sp.symbols("dt laplacian")
    assignments = ps.AssignmentCollection(
        [ps.Assignment(result.center, u.center + dt * kappa.center * laplacian)],
        [ps.Assignment(laplacian, u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u.center)],
    )
    diffusion = lib.assignments("diffusion", assignments)
    inputs, expected = {"kappa": doubles(9, 37), "u": doubles(9, 37), "dt": 0.1}, doubles(9, 37)
    run_pystencils(assignments, result=expected, **inputs)
    torch.testing.assert_close(diffusion(**inputs)[1:-1, 1:-1], expected[1:-1, 1:-1])
    assert torch.autograd.gradcheck(diffusion, (doubles(4, 5), doubles(4, 5), 0.1))


def test_lattice_boltzmann_matches_pystencils_on_the_interior():
    directions = [(p, q) for p in (0, 1, -1) for q in (0, 1, -1)]
    weights = [sp.Rational(4, 9) / 4 ** (p * p + q * q) for p, q in directions]
    src, dst, velocity = ps.fields("src(9), dst(9), velocity(2): float64[2d]")
    omega, rho, *u = sp.symbols("omega rho u_0 u_1")
    f = [src[-p, -q](k) for k, (p, q) in enumerate(directions)]
    assignments = [ps.Assignment(rho, sum(f))]
    for axis in range(2):
        momentum = sum(c[axis] * f[k] for k, c in enumerate(directions))
        assignments += [ps.Assignment(u[axis], momentum / rho)]
        assignments += [ps.Assignment(velocity(axis), u[axis])]
    for k, (p, q) in enumerate(directions):
        along = 3 * (p * u[0] + q * u[1])
        balance = weights[k] * rho * (1 + along + along**2 / 2 - 3 * (u[0] ** 2 + u[1] ** 2) / 2)
        assignments += [ps.Assignment(dst(k), f[k] + omega * (balance - f[k]))]

    step = lib.assignments("step", assignments, boundary="circular")
    populations, expected = doubles(7, 19, 9), (doubles(7, 19, 9), doubles(7, 19, 2))
    run_pystencils(assignments, src=populations, dst=expected[0], velocity=expected[1], omega=1.3)
    for got, want in zip(step(populations, 1.3), expected, strict=True):
        torch.testing.assert_close(got[1:-1, 1:-1], want[1:-1, 1:-1])
    assert torch.autograd.gradcheck(step, (doubles(3, 4, 9), 1.3))


def test_outputs_can_follow_the_memory_order_of_a_lattice(device):
    src, dst = ps.fields("src(5), dst(5): [2d]", layout="fzyx")
    moves = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    rule = {dst(k): src[-p, -q](k) * src(0) for k, (p, q) in enumerate(moves)}
    stream = lib.assignments("stream", rule, "circular", layout="input")
    f = torch.randn(5, 7, 37).permute(2, 1, 0).requires_grad_()
    expected = torch.stack([f[..., k].roll(move, (0, 1)) for k, move in enumerate(moves)], 2)
    results = stream(f), expected * f[..., :1]
    assert results[0].stride() == f.stride()
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, f, f.detach())) for y in results))


def test_conditions_coordinates_and_integer_fields_match_pystencils():
    from pystencils.sympyextensions import integer_functions as ints

    value, chosen = ps.fields("value, chosen: float64[2d]")
    flags, code = ps.fields("flags, code: int32[2d]")
    mask = ps.TypedSymbol("mask", "int32")
    is_wall = sp.Ne(ints.bitwise_and(flags.center, mask), 0)
    place = ps.tcast(ps.x_ + 2 * ps.y_, "float64")
    assignments = [
        ps.Assignment(chosen.center, sp.Piecewise((place, is_wall), (value.center, True))),
        ps.Assignment(
            code.center,
            ints.int_div(flags.center, 3)
            + 10 * ints.int_rem(flags.center, 3)
            + ints.bit_shift_left(ints.bitwise_or(mask, 1), 7)
            + ints.bit_shift_right(ints.bitwise_xor(flags.center, 5), 1),
        ),
    ]
    inputs = {"flags": torch.randint(-9, 9, (5, 19), dtype=torch.int32), "value": doubles(5, 19)}
    expected = {"chosen": doubles(5, 19), "code": torch.zeros(5, 19, dtype=torch.int32)}
    run_pystencils(assignments, mask=2, **inputs, **expected)
    got = lib.assignments("walls", assignments)(mask=2, **inputs)
    torch.testing.assert_close(got, tuple(expected.values()))


def test_untyped_fields_take_any_float_and_a_batch(device):
    a, b, out = ps.fields("a, b, out: [1d]")
    scale = sp.Symbol("lambda")
    assignments = {out[0]: scale * a[1] + b[-1] / a.shape[0]}
    mixed = lib.assignments("mixed", assignments, boundary={"a": "circular", "b": ("replicate",)})
    for dtype in (torch.float32, torch.float64):
        x, y = torch.randn(3, 4, dtype=dtype), torch.randn(4, dtype=dtype)
        torch.testing.assert_close(mixed(x, y, lambda_=2), 2 * x.roll(-1, 1) + y[[0, 0, 1, 2]] / 4)


def test_updates_in_place_and_writes_at_an_offset(device):
    f, pushed = ps.fields("f(2), pushed(3): [1d]")
    assignments = [
        ps.AddAugmentedAssignment(f[0](0), f[1](1)),
        ps.Assignment(pushed[1](0), f[0](0)),
        ps.Assignment(pushed[0](2), f[0](1)),
    ]
    x = torch.randn(5, 2)
    added = x[:, 0] + x[:, 1].roll(-1)
    expected = torch.stack([added, x[:, 1]], 1), torch.stack([added.roll(1), 0 * added, x[:, 1]], 1)
    torch.testing.assert_close(lib.assignments("push", assignments, "circular")(x), expected)


def test_tensor_fields(device):
    a, b = (ps.grids.TensorField(name, 2, (2,)) for name in "ab")
    swap = lib.assignments("swap", {b[0, 0](k): a[0, 1](1 - k) for k in (0, 1)})
    x = torch.randn(3, 4, 2)
    assert torch.equal(swap(x), torch.cat([x[:, 1:], 0 * x[:, :1]], 1).flip(2))


def unsupported():
    a, b = ps.fields("a, b: [2d]")
    line, small, large = ps.fields("line: [1d]"), ps.fields("s: [4,4]"), ps.fields("l: [5,4]")
    buffer = ps.Field.create_generic("buffer", 1, field_type=ps.FieldType.BUFFER)
    custom = ps.Field.create_generic("custom", 2, field_type=ps.FieldType.CUSTOM)
    staggered = ps.fields("flux(2): [2d]", field_type=ps.FieldType.STAGGERED)
    pairs = ps.Field.create_generic("pairs", 1, np.dtype([("x", "f8"), ("y", "f8")], align=True))
    t, total = sp.Symbol("t"), ps.TypedSymbol("total", "float64")
    return [
        ({b.center: sp.gamma(a.center)}, "gamma"),
        ({b.center: buffer.center}, "BUFFER"),
        ({b.center: custom.absolute_access((0, 0), ())}, "CUSTOM"),
        ({b.center: staggered(0)}, "STAGGERED"),
        ({line.center: pairs.center}, "type .* is not supported"),
        ({b.center: line.center}, "same number of spatial dimensions"),
        ({small.center: large.center}, "same spatial shape"),
        ({t: a.center}, "write no field"),
        ({b.center: t, t: a.center}, "t is used before it is assigned"),
        ({b[0, 0]: a.center, b[1, 0]: a.center}, "two offsets"),
        ({b.center: 1.0}, "read no field"),
        ({b.center: a.center + ps.z_}, "an axis that the fields do not have"),
        ([ps.AddReductionAssignment(total, a.center)], "AddReductionAssignment"),
        ("b = a", "str is not supported"),
    ]


@pytest.mark.parametrize("assignments, words", unsupported(), ids=[w for _, w in unsupported()])
def test_what_is_unsupported_is_named(assignments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        lib.assignments("unsupported", assignments)


def test_a_bad_boundary_is_named():
    a, b = ps.fields("a, b: [2d]")
    for boundary, words in [({"c": "zeros"}, "got 'c'"), (("zeros",), "each spatial dimension")]:
        with pytest.raises(ValueError, match=words):
            lib.assignments("bounded", {b.center: a[1, 0]}, boundary)


def test_a_symbol_that_is_a_tensor_has_a_gradient():
    u, result = ps.fields("u, result: [1d]")
    nu, dt = sp.symbols("nu dt")
    step = ps.Assignment(result[0], u[0] + dt * nu * (u[1] - u[0]))
    op = lib.assignments("viscous", step, boundary="circular", tensors=[nu])
    x, viscosity = doubles(3, 7), doubles()
    assert torch.autograd.gradcheck(lambda x, nu: op(x, 0.5, nu), (x, viscosity))
    torch.testing.assert_close(op(u=x, nu=viscosity, dt=1), torch.lerp(x, x.roll(-1, 1), viscosity))
    with pytest.raises(ValueError, match="free symbols are dt, nu"):
        lib.assignments("viscous", step, tensors=["mu"])


def test_a_sweep_in_place_warns_that_it_reads_old_values():
    u = ps.fields("u: [1d]")
    with pytest.warns(UserWarning, match="Jacobi"):
        lib.assignments("sweep", ps.Assignment(u[0], u[-1] + u[1]))


def nonlinear_step():
    u, kappa, result = ps.fields("u(2), kappa, result: float64[2d]")
    flux, dt = sp.symbols("flux dt")
    return [
        ps.Assignment(flux, sp.Abs(u[1, 0](0) - 0.5) * kappa[0, -1] + sp.Max(u[0, 1](1), 0.5)),
        ps.Assignment(result.center, u.center(0) + dt * sp.sin(flux) * ps.tcast.auto(ps.x_)),
    ]


def test_the_backward_as_assignments_agrees_with_the_derived_gradient():
    inputs = {"kappa": doubles(9, 11), "u": doubles(9, 11, 2)}
    seed = torch.nn.functional.pad(torch.randn(3, 5, dtype=torch.float64), (3, 3, 3, 3))
    step = lib.assignments("nonlinear_step", nonlinear_step())
    expected = torch.autograd.grad(step(**inputs, dt=0.3), [*inputs.values()], seed)
    found = {f"grad_{name}": torch.zeros_like(tensor) for name, tensor in inputs.items()}
    backward = to.backward_assignments(nonlinear_step())
    run_pystencils(backward, **inputs, **found, grad_out_result=seed, dt=0.3)
    torch.testing.assert_close(tuple(found.values()), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda v: 2 * v(1),
        lambda v: sp.Min(sp.Max(v(1), 0.25), 0.75) + sp.Max(v(0), v(1), 0.5),
        lambda v: ps.tcast(v(0) ** 2, "float64") * sp.floor(4 * v(1)),
        lambda v: sp.Abs(sp.Piecewise((v(0), v(1) > 0.5), (-v(1), True)) - 0.25),
    ],
)
def test_the_backward_as_assignments_of_a_field_that_is_partly_updated(make):
    v = ps.fields("v(3): float64[1d]")
    update, x, seed = {v(0): make(v)}, doubles(12, 3), doubles(12, 3)
    result = to.Library("partly").assignments("update", update)(x)
    found = torch.full_like(x, torch.nan)
    run_pystencils(to.backward_assignments(update), v=x, grad_v=found, grad_out_v=seed)
    torch.testing.assert_close(found, torch.autograd.grad(result, x, seed)[0])


def test_a_kernel_that_pystencils_made_runs_as_it_is():
    kernel = ps.create_kernel(nonlinear_step())
    step = lib.pystencils_kernel("made_by_pystencils", kernel.compile(), outputs=["result"])
    inputs = {"kappa": doubles(11, 9).t(), "u": doubles(9, 11, 2), "dt": 0.3}
    expected = torch.zeros(9, 11, dtype=torch.float64)
    run_pystencils(nonlinear_step(), result=expected, **inputs)
    torch.testing.assert_close(step(**inputs), expected)
    with pytest.raises(RuntimeError, match="must agree"):
        step(doubles(9, 10), doubles(9, 11, 2), 0.3)


def test_a_wrapped_kernel_sweeps_in_place_and_keeps_to_its_declaration():
    u = ps.fields("u: float64[1d]")
    kernel = ps.create_kernel(
        ps.Assignment(u[0], u[-1] + u[0]), ps.CreateKernelConfig(skip_independence_check=True)
    )
    values = torch.ones(5, dtype=torch.float64)
    lib.pystencils_kernel("running_sum", kernel, mutates=[u])(values)
    assert values.tolist() == [1, 2, 3, 4, 1]
    with pytest.raises(ValueError, match=r"reads u.*mutates="):
        lib.pystencils_kernel("running_sum", kernel, outputs=[u])

    x, y = (ps.Field.create_fixed_size(name, (3, 4), dtype="float64", layout="f") for name in "xy")
    copy = ps.create_kernel(ps.Assignment(y.center, x.center))
    with pytest.raises(RuntimeError, match="another memory layout of x"):
        lib.pystencils_kernel("column_major", copy, outputs=y)(doubles(3, 4))
    with pytest.raises(to.BuildError, match="read-only"):
        lib.pystencils_kernel("misdeclared", copy, mutates=x)(*doubles(2, 3, 4).detach())
