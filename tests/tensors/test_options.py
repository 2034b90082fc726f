"""Static parameters, optional tensors, dtypes, writes and complex numbers."""

import io
import pickle
from typing import Literal

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.testing import assert_close

import torch_ops as to
from tests.common import assert_close_with_gradients

lib = to.Library("with_options")
COMPLEX = [torch.complex64, torch.complex128]


def plain_scale(
    x, bias: Tensor | None = None, mode: Literal["sin", "cos"] = "sin", gain: float = 2
):
    y = gain * getattr(x, mode)()
    return y if bias is None else y + bias


def plain_adam(p, m, v, g, lr: float = 0.1):
    m.lerp_(g, 0.1)
    v.mul_(0.99).addcmul_(g, g, value=0.01)
    p *= 1 - 0.01 * lr
    p -= lr * m / (v.sqrt() + 1e-8)


def plain_turn(z, angle):
    turned = z.conj() * torch.exp(1j * angle) / (z + 3)
    return turned, turned.abs()


scale = lib.formula("[..., n], [n] -> [..., n]", name="scale")(plain_scale)
adam = lib.formula(mutates=["p", "m", "v"], name="adam")(plain_adam)
turn = lib.formula(dtypes=COMPLEX, name="turn")(plain_turn)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("call", [scale, torch.ops.with_options.scale, scale.function.apply])
def test_each_choice_is_a_trace_of_its_own(call):
    x, bias = leaf(2, 5), leaf(5)
    assert_close_with_gradients(call(x), plain_scale(x), [x])
    assert_close_with_gradients(call(x, bias, "cos"), plain_scale(x, bias, "cos"), [x, bias])
    assert_close(call(x, None, gain=3.0), plain_scale(x, gain=3))


def test_a_choice_is_traced_once_and_at_first_use():
    seen = []

    @lib.formula("[n] -> [n // k]")
    def strided(x, k: to.Static[int], flip: to.Static[bool] = False):
        seen.append((k, flip))
        return lambda i: x[k * i + (k - 1 if flip else 0)]

    assert not seen
    x = torch.empty(7, device="meta")
    assert [len(strided(x, k, flip=k > 2)) for k in (2, 3, 2, 3)] == [3, 2, 3, 2]
    assert seen == [(2, False), (3, True)]


@pytest.mark.parametrize(
    "arguments, words",
    [
        ({"mode": "tan"}, r"'mode' is one of \['sin', 'cos'\]"),
        ({"mode": 1}, "expected str for 'mode'"),
        ({"bias": "b"}, "expected a tensor for 'bias'"),
        ({"bias": torch.ones(3)}, "bias"),
        ({"bias": torch.ones(2, dtype=torch.complex64)}, "dtypes="),
        ({"other": 1}, "expected x, bias, mode, gain"),
    ],
)
def test_a_bad_call_names_its_argument(arguments, words):
    with pytest.raises(RuntimeError, match=words):
        scale(torch.ones(2), **arguments)


def test_reading_the_dtype_makes_a_trace_for_each():
    def plain(x):
        return (x.float() / 3).to(x.dtype).float() * 3 - x, x + torch.finfo(x.dtype).eps

    op = lib.formula(name="rounded")(plain)
    for dtype in (torch.bfloat16, torch.float16):
        x = torch.randn(100).to(dtype)
        assert_close(op(x), tuple(y.to(dtype) for y in plain(x)), rtol=0, atol=0)
    assert op(torch.zeros(1, dtype=torch.float64))[1].item() == 2**-52


def test_a_formula_that_traces_alike_for_every_dtype_is_native():
    @lib.formula("[n] -> [n]")
    def alike(x):
        return x + torch.ones(x.shape, dtype=x.dtype, device=x.device)

    assert to.hosts.as_numpy(alike)(torch.zeros(2).numpy()).tolist() == [1, 1]


def test_double_widens_the_arithmetic():
    @lib.formula
    def cancelled(x):
        return (x.double() + 1e9 - 1e9).to(x.dtype)

    assert_close(cancelled(torch.tensor([0.25])), torch.tensor([0.25]))


def states(*shape):
    torch.manual_seed(1)
    return [torch.rand(shape) for _ in range(4)]


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.t(), lambda x: x[:, ::2]])
def test_writes_in_place(view):
    ours, theirs = states(9, 37), states(9, 37)
    version = ours[0]._version
    assert adam(*map(view, ours)) is None
    plain_adam(*map(view, theirs))
    assert_close(ours, theirs)
    assert ours[0]._version > version


def test_an_elementwise_write_allocates_nothing():
    tensors = states(1000)
    results = adam._family.default.entry((*tensors, 0.1), {})
    assert all(new is old for new, old in zip(results, tensors))


def test_a_read_sees_the_old_neighbour_and_an_alias():
    @lib.formula("[n], [n] -> []", mutates=["u"], boundary="circular")
    def sweep(u, other):
        before = u.sum()
        u[...] = lambda i: u[i - 1] + other[i + 1]
        return before - u[0]

    u = torch.randn(100)
    old = u.clone()
    result = sweep(u, u)
    assert_close(u, old.roll(1) + old.roll(-1))
    assert_close(result, old.sum() - u[0])


def test_one_tensor_passed_twice_and_other_overlaps():
    ours, theirs = states(9), states(9)
    adam(*ours[:3], ours[1])
    plain_adam(*theirs[:3], theirs[1])
    assert_close(ours, theirs)
    columns = torch.rand(9, 4)
    expected = columns.clone()
    adam(*columns.unbind(1))
    plain_adam(*expected.unbind(1))
    assert_close(columns, expected)
    with pytest.raises(RuntimeError, match="overlaps 'g'"):
        adam(ours[0][1:], ours[1][1:], ours[2][1:], ours[0][:-1])
    with pytest.raises(RuntimeError, match="its elements overlap"):
        adam(torch.ones(4).unfold(0, 2, 1), *states(3, 2)[:3])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_write_rounds_so_that_a_compensated_sum_works(dtype):
    def plain(p, lost, step):
        before, wide = p.clone(), lost.float()
        wide.add_(step)
        p.data += wide
        lost.copy_(wide - (p.float() - before))

    op = lib.formula(mutates=["p", "lost"], name="compensated")(plain)
    ours, theirs = ([torch.tensor([v], dtype=dtype) for v in (256, 0, 0.5)] for _ in range(2))
    op(ours[0].requires_grad_(), *ours[1:])
    plain(*theirs)
    assert_close(ours, theirs, rtol=0, atol=0)


def test_a_makers_dtype_counts():
    def plain(x):
        angles = (torch.arange(x.shape[0], dtype=torch.float64) + 1e6) * 1.1
        narrow = torch.zeros_like(x, dtype=torch.bfloat16).copy_(x)
        return angles.sin().float(), narrow.float() + torch.full_like(x, 0.1, dtype=torch.half)

    x = torch.tensor([301.1, 7])
    assert_close(lib.formula("[n] -> [n], [n]", name="made")(plain)(x), plain(x))


def test_a_failed_check_leaves_the_tensors():
    @lib.formula("[n], [m], int64[n] ->", mutates=["p"])
    def fetch(p, table, ids):
        p += table[ids]

    p, ids = torch.zeros(100), torch.zeros(100, dtype=torch.int64)
    ids[-1] = 5
    with pytest.raises(IndexError):
        fetch(p, torch.ones(2), ids)
    assert not p.any()
    tensors = [torch.ones(3), torch.ones(1), torch.ones(3), torch.ones(3)]
    with pytest.raises(RuntimeError, match="'m' is written in place"):
        adam(*tensors)
    assert all(x.eq(1).all() for x in tensors)


def test_gradients_pass_through_a_write():
    def run(step, inputs):
        written = [x * 1 for x in inputs[:3]]
        step(*written, inputs[3])
        return tuple(written)

    inputs = [x.requires_grad_() for x in states(7)]
    assert_close_with_gradients(run(adam, inputs), run(plain_adam, inputs), inputs)
    with pytest.raises(RuntimeError, match="'p' is a leaf"):
        adam(*inputs)
    with torch.no_grad():
        adam(*inputs)


def test_running_statistics_are_updated():
    def plain(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True)

    op = lib.formula("[b, c], [c], [c] -> [b, c]", mutates=["mean", "variance"], name="bn")(plain)
    x, ours, theirs = leaf(6, 3), states(3)[:2], states(3)[:2]
    assert_close_with_gradients(op(x, *ours), plain(x, *theirs), [x])
    assert_close([x.detach() for x in ours], theirs)
    assert not any(x.requires_grad for x in ours)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_values_and_gradients(dtype):
    z, angle = leaf(3, 19, dtype=dtype), leaf(19, dtype=dtype.to_real())
    assert_close_with_gradients(turn(z.conj(), angle), plain_turn(z.conj(), angle), [z, angle])
    assert_close(turn(z, 0.5), plain_turn(z, torch.tensor(0.5)))
    assert_close(turn(1 + 2j, angle), plain_turn(torch.tensor(1 + 2j), angle))


def test_a_complex_recurrence_and_scan():
    @lib.formula("[t, c], [c] -> [t, c], [t, c]", dtypes=COMPLEX)
    def ringing(x, pole):
        def step(t, h):
            h = pole * h + x[t]
            return h, h

        by_index = lambda h, t, c: pole[c] * h[t - 1, c] + x[t, c]
        return to.recurrence(x.shape, by_index, 0), to.scan(x.shape[0], step, 0 * x[0])[1]

    x, pole = leaf(6, 5, dtype=torch.float64), leaf(5, dtype=torch.complex128)
    expected = torch.stack([sum(pole ** (t - k) * x[k] for k in range(t + 1)) for t in range(6)])
    assert_close_with_gradients(ringing(x, pole), (expected, expected), [x, pole])


def test_a_real_formula_may_return_complex_numbers():
    op = lib.formula(name="polar")(lambda r, angle: torch.polar(r, angle))
    assert_close(op(torch.ones(2), torch.ones(2)), torch.polar(torch.ones(2), torch.ones(2)))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_under_compile(backend):
    def step(scale, adam, turn, x, z, state, lr):
        adam(*state, lr)
        return scale(x, None, "cos", lr) + turn(z, 0.5)[1] + scale(x, x[0]) * state[0]

    compiled = torch.compile(step, backend=backend, fullgraph=True)
    x, z, ours, theirs = leaf(2, 5), leaf(5, dtype=torch.complex64), states(5), states(5)
    plain = plain_scale, plain_adam, lambda z, a: plain_turn(z, torch.tensor(a))
    with torch._dynamo.config.patch(recompile_limit=3):
        for lr in (0.1, 0.2, 0.3, 0.4, 0.5):
            got = compiled(scale, adam, turn, x, z, ours, lr)
            assert_close_with_gradients(got, step(*plain, x, z, theirs, lr), [x, z])
    assert_close(ours, theirs)


class Model(torch.nn.Module):
    def forward(self, x):
        return scale(x, mode="cos")


def test_export_pickle_vmap_and_check():
    x = torch.randn(3, 5)
    program = torch.export.export(Model(), (x,), dynamic_shapes=[{0: torch.export.Dim("b")}])
    torch.export.save(program, stored := io.BytesIO())
    for loaded in (torch.export.load(stored), program.run_decompositions()):
        assert_close(loaded.module()(x[:2]), plain_scale(x[:2], mode="cos"))
    assert pickle.loads(pickle.dumps(scale)) is scale
    for call in (scale, torch.ops.with_options.scale):
        assert_close(torch.vmap(call)(x, x), plain_scale(x, x))
    to.check(scale, x, x[0])
    assert "sin" in str(scale) and "sin" in scale.source()


def test_an_op_follows_its_name_between_native_and_not():
    op = lib.formula(name="changing")(lambda x: x.shape[0] if x.shape else x > 0)

    def with_option(x, flag: to.Static[bool] = True):
        return x.long()

    x = torch.empty(1, device="meta")
    assert lib.formula(name="changing")(with_option) is op and op(x).dtype == torch.int64
    assert torch.ops.with_options.changing(x).dtype == torch.int64
    assert lib.formula(name="changing")(lambda x: x) is op and op(x).dtype == torch.float32
