"""Kernels that are tailored to a memory order or to short sizes, and `layout="input"`."""

import itertools
import pickle
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_ops as to
from torch_ops._core.loader import _C

lib = to.Library("memory_order")

IMAGES = "[..., c, h, w], [c] -> [..., c, h, w]"
SMALL, LARGE = (2, 11, 5, 7), (2, 19, 31, 37)


def sharpen(x, gain):
    def pixel(c, i, j):
        energy = to.sum(x.shape[0], lambda k: x[k, i, j] ** 2)
        return gain[c] * (3 * x[c, i, j] - x[c, i - 1, j] - x[c, i, j + 1]) * to.rsqrt(energy + 1)

    return pixel


def sharpen_torch(x, gain):
    edges = 3 * x - x.roll(1, -2) - x.roll(-1, -1)
    return gain[:, None, None] * edges * (x.square().sum(-3, keepdim=True) + 1).rsqrt()


row_major = lib.formula(IMAGES, boundary={"x": "circular"}, name="row_major")(sharpen)
following = lib.formula(IMAGES, boundary={"x": "circular"}, name="following", layout="input")(
    sharpen
)


@lib.formula("[..., h, w] -> [..., w]")
def column_sums(x):
    return lambda j: to.sum(x.shape[0], lambda i: x[i, j])


@lib.formula("[m, k], [n, k] -> [m, n]")
def linear(x, weight):
    return lambda i, j: to.sum(x.shape[1], lambda k: x[i, k] * weight[j, k])


@lib.formula
def product(a, b):
    return a * b


@lib.formula("[..., n] -> [..., n]", layout="input")
def peak_of_sums(x):
    """Its gradient finds the maximum by comparing a sum with itself."""
    n = x.shape[0]
    peak = to.amax(n, lambda j: to.sum(n, lambda k: x[k] * to.sin(x[j] + k)))
    return lambda i: x[i] * peak


def peak_of_sums_torch(x):
    sums = (x[..., None, :] * (x[..., None] + torch.arange(x.shape[-1])).sin()).sum(-1)
    return x * sums.amax(-1, keepdim=True)


def permuted(shape, order, dtype=torch.float64):
    """Random, with the axes of `order` from the outermost in memory to the innermost."""
    return torch.empty_permuted(shape, order, dtype=dtype).normal_()


def channels_last(shape, dtype=torch.float64):
    return permuted(shape, (0, 2, 3, 1), dtype)


def plan(op, *inputs):
    """The kernel for a call, and the positions of the inputs and outputs that it would copy."""
    described = [(x.shape, x.stride(), str(x.dtype).removeprefix("torch.")) for x in inputs]
    return _C.plan_formula(op._definition, described, [])


def assert_like_pytorch(op, plain, inputs, order=1):
    """Returns the output and the first gradients."""
    inputs = [x.requires_grad_() for x in inputs]
    seed = torch.randn_like(op(*inputs))
    results = []
    for function in (op, plain):
        out = function(*inputs)
        found = [out, *torch.autograd.grad(out, inputs, seed, create_graph=order > 1)]
        if order > 1:
            found += torch.autograd.grad(sum(g.square().sum() for g in found[1:]), inputs)
        results.append(found)
    assert_close(*results)
    on_meta = [torch.empty_strided(x.shape, x.stride(), device="meta") for x in inputs]
    assert op(*on_meta).stride() == results[0][0].stride()
    return results[0][: 1 + len(inputs)]


def allocations(call):
    """The sizes in bytes of the blocks that PyTorch allocates."""
    call()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    return [event.nbytes() for event in profile.kineto_results.events() if event.nbytes() > 0]


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 1, 3, 2), (3, 2, 1, 0)])
def test_outputs_and_gradients_follow_the_input(order, device):
    x, gain = permuted(SMALL, order), torch.randn(11, dtype=torch.float64)
    assert plan(following, x, gain)[1] == []
    out, grad_x, _ = assert_like_pytorch(following, sharpen_torch, [x, gain])
    assert out.stride() == grad_x.stride() == x.stride()


def test_second_derivatives_and_tangents_in_channels_last(device):
    x, gain = channels_last(SMALL), torch.randn(11, dtype=torch.float64)
    tangents = torch.randn_like(x), torch.randn_like(gain)
    assert_close(*(torch.func.jvp(f, (x, gain), tangents) for f in (following, sharpen_torch)))
    assert_like_pytorch(following, sharpen_torch, [x, gain], order=2)


def test_every_order_of_four_axes_is_read_in_place():
    for order in itertools.permutations(range(4)):
        kernel, copied = plan(following, permuted(SMALL, order), torch.ones(11))
        assert copied == []
        assert kernel.orders[0] == kernel.orders[2] == ([] if order == (0, 1, 2, 3) else [*order])


def test_a_channels_last_call_allocates_one_image():
    x, gain = channels_last(LARGE), torch.randn(19, dtype=torch.float64)
    large = [size for size in allocations(lambda: following(x, gain)) if size >= x.nbytes]
    assert large == [x.nbytes]


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_without_the_option_outputs_are_row_major(shape, device):
    inputs = [channels_last(shape), torch.randn(shape[1], dtype=torch.float64)]
    out, grad_x, _ = assert_like_pytorch(row_major, sharpen_torch, inputs)
    assert out.is_contiguous() and grad_x.is_contiguous()


def test_a_large_transposed_input_is_not_copied_without_the_option_either(device):
    x = permuted((3, 150, 140), (0, 2, 1))
    assert plan(column_sums, x)[1] == []
    assert_like_pytorch(column_sums, lambda x: x.sum(-2), [x])


def test_a_small_one_is_copied_and_needs_no_kernel_of_its_own():
    kernel, copied = plan(column_sums, permuted((3, 15, 14), (0, 2, 1)))
    assert (kernel.key, copied) == (plan(column_sums, torch.ones(3, 15, 14).double())[0].key, [0])


def test_inputs_that_disagree_follow_the_first(device):
    @lib.formula("[h, w], [h, w] -> [h, w], [w]", layout="input")
    def both(a, b):
        return lambda i, j: a[i, j] * b[i, j], lambda j: a[0, j]

    by_column, by_row = permuted((5, 19), (1, 0)), permuted((5, 19), (0, 1))
    for a, b in [(by_column, by_row), (by_row, by_column)]:
        assert plan(both, a, b)[1] == [1]
        assert_close(both(a, b), (a * b, a[0]))
        assert both(a, b)[0].stride() == a.stride()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, 1:, ::2],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x[:, :, :1].expand(-1, -1, 4, -1),
        lambda x: x[:, :, :1],
        lambda x: x[:0],
    ],
    ids=["sliced", "repeated_batch", "repeated_rows", "one_row", "empty"],
)
def test_views_of_a_channels_last_image(view, device):
    x, gain = view(channels_last(SMALL)), torch.randn(11, dtype=torch.float64)
    out = following(x, gain)
    assert_close(out, sharpen_torch(x, gain))
    assert out.stride(1) == 1
    on_meta = torch.empty_strided(x.shape, x.stride(), device="meta")
    assert following(on_meta, gain.to("meta")).stride() == out.stride()


def test_a_sum_that_feeds_a_decision_in_a_transposed_input(device):
    assert_like_pytorch(peak_of_sums, peak_of_sums_torch, [permuted((21, 19), (1, 0))])


@pytest.mark.parametrize("mapped", [(0, None), (None, 0)])
def test_vmap(mapped):
    x, gain = permuted((3, *SMALL), (0, 1, 3, 4, 2)), torch.randn(3, 11, dtype=torch.float64)
    inputs = [tensor if axis == 0 else tensor[0] for tensor, axis in zip((x, gain), mapped)]
    out = torch.vmap(following, mapped)(*inputs)
    assert_close(out, torch.vmap(sharpen_torch, mapped)(*inputs))
    assert out.stride(2) == 1


def test_symbolic_shapes_give_the_real_strides():
    x, gain = channels_last(SMALL).requires_grad_(), torch.randn(11, dtype=torch.float64)
    torch.library.opcheck(torch.ops.memory_order.following.default, (x, gain.requires_grad_()))


def test_a_pickle_keeps_the_layout(run_python, tmp_path):
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(following))
    printed = run_python("""
        import pickle, torch
        x = torch.empty(2, 3, 4, 5, device="meta", memory_format=torch.channels_last)
        op = pickle.load(open("op.pickle", "rb"))
        print(op(x, torch.empty(3, device="meta")).stride() == x.stride())
    """)
    assert printed.split() == ["True"]


def test_an_unknown_layout_is_refused():
    with pytest.raises(ValueError, match="layout= is \"input\" or None, but got 'channels_last'"):
        lib.formula(layout="channels_last")


@pytest.mark.parametrize(
    ("op", "plain", "shapes", "fixed"),
    [
        (linear, F.linear, [(1, 300), (200, 300)], [1, 0, 0]),
        (column_sums, lambda x: x.sum(-2), [(40_000, 1)], [0, 1, 0]),
        (column_sums, lambda x: x.sum(-2), [(20_000, 3)], [0, 3, 0]),
        (product, torch.mul, [(20_000, 3), (3,)], [0, 3]),
    ],
    ids=["one_row", "one_column", "three_columns", "short_batch_axis"],
)
def test_a_large_call_fixes_its_short_sizes(op, plain, shapes, fixed, device):
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    assert plan(op, *inputs)[0].fixed_sizes == fixed
    assert_like_pytorch(op, plain, inputs)


@pytest.mark.parametrize("shape", [(400, 1), (400, 3), (20_000, 5), (3, 20_000), (1, 200, 200)])
def test_other_calls_share_the_general_kernel(shape):
    assert not plan(column_sums, torch.empty(shape))[0].is_tailored


def test_channels_that_fill_whole_vectors_are_fixed(device):
    inputs = [channels_last((2, 32, 23, 29)), torch.randn(32, dtype=torch.float64)]
    assert plan(following, *inputs)[0].fixed_sizes == [32, 0, 0, 0]
    assert not plan(following, channels_last(LARGE), torch.ones(19))[0].fixed_sizes
    assert not plan(column_sums, torch.empty(2000, 32))[0].is_tailored
    assert_like_pytorch(following, sharpen_torch, inputs)


def test_one_row_times_a_matrix_does_not_transpose_the_matrix():
    x, weight = torch.randn(1, 300), torch.randn(200, 300)
    assert max(allocations(lambda: linear(x, weight))) < weight.nbytes // 10


def test_vectors_run_down_a_long_column():
    source = plan(column_sums, torch.empty(40_000, 1))[0].emit()
    assert "reduce_add" in source and not re.search("gather|strided", source)


@lib.formula("[..., n] -> [...]")
def energy(x):
    return to.sum(x.shape[0], lambda k: x[k] ** 2)


def test_vectors_run_across_short_rows_that_are_summed(device):
    short, long = (torch.randn(8000, n, dtype=torch.float64) for n in (8, 9))
    assert "reduce_add" in plan(energy, long.cpu())[0].emit()
    assert "reduce_add" not in plan(energy, short.cpu())[0].emit()
    assert_like_pytorch(energy, lambda x: x.square().sum(-1), [short])


def test_layouts_beyond_the_eighth_are_copied():
    @lib.formula("[a, b, c, d] -> [a, b, c, d]", layout="input")
    def twice(x):
        return lambda a, b, c, d: 2 * x[a, b, c, d]

    copies = []
    for order in list(itertools.permutations(range(4)))[1:11]:
        x = permuted((5, 6, 7, 8), order)
        assert torch.equal(twice(x), 2 * x) and twice(x).stride() == x.stride()
        copies.append(len(allocations(lambda x=x: twice(x))) - 1)
    assert copies == [0] * 8 + [2] * 2


def test_where_builds_are_forbidden_the_general_kernel_runs(empty_cache, monkeypatch):
    @lib.formula("[h, w] -> [h, w]", layout="input")
    def mirrored(x):
        return lambda i, j: x[i, x.shape[1] - 1 - j]

    mirrored(torch.ones(2, 2, dtype=torch.float64))
    monkeypatch.setenv("TORCH_OPS_NO_JIT", "1")
    for x in (permuted((5, 7), (1, 0)), permuted((20_000, 2), (0, 1))):
        assert torch.equal(mirrored(x), x.flip(1)) and mirrored(x).stride() == x.stride()
    with pytest.raises(to.BuildError, match="TORCH_OPS_NO_JIT"):
        mirrored(permuted((5, 7), (1, 0), torch.float32))
