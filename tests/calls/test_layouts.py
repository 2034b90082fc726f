"""Any layout gives the dense run's values and gradients."""

import ctypes
import itertools
import mmap

import pytest
import torch
from torch.testing import assert_close

import torch_ops as to

lib = to.Library(
    "layouts",
    code="""
    #include <torch_ops/kernel.h>
    #include <complex>

    template <class T>
    void copy(torch_ops::View<const T, 1> x, torch_ops::View<T, 1> y) {
      for (int64_t i = 0; i < x.size(0); ++i) y(i) = x(i);
    }
    """,
)


@lib.formula
def cube(x):
    return x * x * x


@lib.formula("[..., n] -> [..., n]", boundary="zeros")
def neighbours(x):
    return lambda i: x[i - 1] * x[i]


@lib.kernel("[...] -> [...]", dtypes=[torch.float32, torch.complex64])
def copy(x): ...


PLAIN = {cube: lambda x: x**3, neighbours: lambda x: torch.nn.functional.pad(x, (1, -1)) * x}
SHAPE = (2, 3, 4, 19)


def off_alignment():
    values = torch.randn(SHAPE, device="cpu").numpy().tobytes()
    return torch.frombuffer(bytearray(1) + values, dtype=torch.float32, offset=1).view(SHAPE)


LAYOUTS = {
    "transposed": lambda: torch.randn(2, 3, 19, 4).transpose(2, 3),
    "batch_permuted": lambda: torch.randn(4, 2, 3, 19).permute(1, 2, 0, 3),
    "sliced": lambda: torch.randn(2, 3, 5, 40)[:, :, 1:, 1:39:2],
    "expanded": lambda: torch.randn(2, 1, 4, 1).expand(SHAPE),
    "overlapping": lambda: torch.randn(2, 3, 22).unfold(2, 19, 1),
    "channels_last": lambda: torch.randn(SHAPE).to(memory_format=torch.channels_last),
    "one_channel": lambda: torch.randn(2, 1, 4, 19).to(memory_format=torch.channels_last),
    "offset": lambda: torch.randn(457)[1:].view(SHAPE),
    "off_alignment": off_alignment,
}


@pytest.mark.parametrize("op", PLAIN, ids=lambda op: op.__name__)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_and_seeds(op, layout, device):
    x, seed = (LAYOUTS[layout]().to(device) for _ in range(2))
    dense = x.clone(memory_format=torch.contiguous_format).requires_grad_()
    expected = PLAIN[op](dense)
    y = op(x.requires_grad_())
    assert_close(y, expected)
    assert_close(torch.autograd.grad(y, x, seed), torch.autograd.grad(expected, dense, seed))
    on_meta = op(torch.empty_strided(x.shape, x.stride(), device="meta"))
    assert on_meta.stride() == y.stride()


def test_a_pointwise_output_keeps_channels_last(device):
    assert cube(LAYOUTS["channels_last"]()).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "loss",
    [
        lambda y: torch.cat([y, 2 * y], 1).square().sum(),
        lambda y: (y.t() * torch.arange(3.0)).sum(),
        lambda y: y.sum(),
    ],
    ids=["cat", "t", "sum"],
)
def test_gradients_that_arrive_as_views(loss, device):
    x = torch.randn(3, 19, requires_grad=True)
    got, expected = (torch.autograd.grad(loss(f(x)), x) for f in (cube, PLAIN[cube]))
    assert_close(got, expected)


@pytest.mark.parametrize("count", [1, 19, 67])
def test_nothing_is_read_beyond_a_mapped_page(count):
    page = mmap.PAGESIZE
    memory = mmap.mmap(-1, 3 * page)
    whole = torch.frombuffer(memory, dtype=torch.float32)[page // 4 : page // 2].normal_()
    for guard in (whole.data_ptr() - page, whole.data_ptr() + page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    for x in (whole[:count].requires_grad_(), whole[-count:].requires_grad_()):
        for op, plain in PLAIN.items():
            assert_close(op(x), plain(x))
            assert_close(torch.autograd.grad(op(x), x, x), torch.autograd.grad(plain(x), x, x))


@pytest.mark.parametrize("entry", ["op", "torch_ops", "function"])
def test_lazy_views_read_as_their_values(entry):
    def call(op, x):
        packet = getattr(torch.ops.layouts, op.__name__)
        return {"op": op, "torch_ops": packet, "function": op.function.apply}[entry](x).tolist()

    z = torch.tensor([3 + 4j])
    assert call(copy, z.conj()) == [3 - 4j]
    assert call(copy, z.conj().imag) == [-4]
    assert call(cube, z.conj().imag) == [-64]
    for op in (copy, cube):
        assert call(op, torch._efficientzerotensor(3)) == [0, 0, 0]


def without_storage():
    x = torch.ones(4)
    x.untyped_storage().resize_(0)
    return x


@pytest.mark.filterwarnings("ignore:.*(nested tensors|Sparse)")
@pytest.mark.parametrize("op", [cube, copy], ids=["formula", "kernel"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.eye(2).to_sparse_csr(),
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
        without_storage,
    ],
    ids=["coo", "csr", "nested", "jagged", "freed"],
)
def test_tensors_without_plain_memory_raise(op, make):
    with pytest.raises(RuntimeError, match=f"layouts(::|.){op.__name__}"):
        op(make())


def test_a_copy_on_write_input_stays_shared():
    x = torch._lazy_clone(torch.ones(5))
    assert cube(x).tolist() == copy(x).tolist() == [1] * 5
    assert torch._C._is_cow_tensor(x)


def test_outputs_are_always_new(device):
    @lib.formula
    def twice(x):
        return x, x

    x = torch.ones(3)
    assert len({tensor.data_ptr() for tensor in (x, *twice(x))}) == 3


def test_a_small_view_whose_strides_reach_past_2_to_the_31(device):
    view = torch.empty(2**31 + 8, dtype=torch.float16).as_strided((2, 3), (2**31 + 1, 1))
    view.copy_(torch.arange(6).view(2, 3))  # only these pages are touched
    assert cube(view).tolist() == [[0, 1, 8], [27, 64, 125]]


@pytest.mark.slow
@pytest.mark.parametrize(("op", "last"), [(cube, 27), (neighbours, 6)], ids=["batch", "named"])
def test_more_than_2_to_the_31_elements(op, last, device):
    count = 2**31 + 67
    if device.type == "cpu":  # untouched pages read as zeros, and cost no memory
        x = torch.frombuffer(mmap.mmap(-1, 2 * count, mmap.MAP_PRIVATE), dtype=torch.float16)
    else:
        x = torch.zeros(count, dtype=torch.float16)
    x[-2:] = torch.tensor([2, 3])
    assert op(x)[-1] == last


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_large_permuted_inputs_are_copied_whole(order, dtype):
    @lib.formula("[c, h, w] -> [c, h, w]")
    def twice(x):
        return lambda c, i, j: 2 * x[c, i, j]

    x = torch.randn(11, 70, 133).to(dtype)[1:, :-3, 2:].permute(order)
    assert torch.equal(twice(x), 2 * x)
