"""What cannot be fused says so, with the operation and the line."""

import pytest
import torch

import torch_ops as to

WEIGHT = torch.nn.Parameter(torch.ones(4))
MANY = [torch.ones(4) for _ in range(70)]

REFUSED = [
    (lambda x: x if x.sum() > 0 else -x, "__bool__"),
    (lambda x: x * x.max().item(), "item"),
    (lambda x: x * float(WEIGHT[0]), "__float__"),
    (lambda x: x[: x.argmax()], "values"),
    (lambda x: x[x > 0].sum(), "depends on data"),
    (lambda x: x[x > 0][0], "depends on data"),
    (lambda x: x[x > 0] * x, "depends on data"),
    (lambda x: x.nonzero(), "nonzero"),
    (lambda x: x.unique(), "unique"),
    (lambda x: x.sort()[0], "sort"),
    (lambda x: torch.fft.rfft(x), "fft"),
    (lambda x: x.data_ptr(), "data_ptr"),
    (lambda x: x.tensor_split(x.long()), "cannot fuse"),
    (lambda x: x[torch.randperm(4)], "draw"),
    (lambda x: x * WEIGHT.grad, "grad"),
    (lambda x: (x * WEIGHT).register_hook(print), "register_hook"),
    (lambda x: x.view(torch.int32), "view"),
    (lambda x: x.unsqueeze_(0), "in place"),
    (lambda x: x.clone().as_strided((2,), (2,)), "as_strided"),
    (lambda x: x.to("meta"), "one device"),
]


@pytest.mark.parametrize("function, words", REFUSED, ids=[words for _, words in REFUSED])
def test_it_names_the_operation_and_the_line(function, words):
    with pytest.raises(to.FuseError, match=words) as caught:
        to.fuse(function)(torch.ones(4))
    assert f"{__file__}:{function.__code__.co_firstlineno}:" in str(caught.value)


def test_too_many_tensors_and_a_returned_selection():
    with pytest.raises(to.FuseError, match="64 tensors"):
        to.fuse(lambda x: sum(MANY, x))(torch.ones(4))
    with pytest.raises(to.FuseError, match="depends on data"):
        to.fuse(lambda x: x[x > 0])(torch.ones(4))


def test_a_traced_tensor_is_not_left_behind():
    class Keeper(torch.nn.Module):
        def forward(self, x):
            self.last = x * 2
            return x

    module, kept = to.fuse(Keeper()), []
    with pytest.raises(to.FuseError, match="`last`"):
        module(torch.ones(2))
    assert not hasattr(module, "last")
    to.fuse(lambda x: kept.append(x + 1))(torch.ones(2))
    with pytest.raises(to.FuseError, match="kept from a trace"):
        kept[0] + 1


def test_the_users_own_errors_come_through():
    def asserting(x):
        assert x.shape[0] % 2 == 0, "odd"

    with pytest.raises(AssertionError, match="odd"):
        to.fuse(asserting)(torch.ones(3))
    with pytest.raises(IndexError):
        to.fuse(lambda x: x[3])(torch.ones(3))
    with pytest.raises(TypeError, match="a function or a module"):
        to.fuse(torch.nn.Tanh)
