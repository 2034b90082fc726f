"""Each kind of operator, through each transform, against plain PyTorch."""

import copy
import io

import kinds
import pytest
import torch
from kinds import DERIVED, KINDS, REGISTERED, each, inputs, plain, value_and_gradients
from torch import func
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_ops as to

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


def loss(f):
    return lambda x, w: f(x, w).sin().sum()


def under(context):
    def transform(f):
        def call(x, w):
            with context():
                return f(x, w)

        return call

    return transform


class Module(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, x, w):
        return self.f(x, w)


def saved_and_loaded(f):
    file = io.BytesIO()
    torch.save(Module(f), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def exported(f):
    batch = {"x": {0: torch.export.Dim("batch")}, "w": None}
    return torch.export.export(Module(f), inputs(4), dynamic_shapes=batch)


# Each gives the same function again, which must also have the same gradients.
WRAPPERS = {
    "eager": lambda f: f,
    "compile": lambda f: torch.compile(
        Module(f), fullgraph=True, dynamic=True, backend="aot_eager"
    ),
    "export": lambda f: exported(f).module(),
    "checkpoint": lambda f: lambda *args: checkpoint(f, *args, use_reentrant=False),
    "save_on_cpu": under(torch.autograd.graph.save_on_cpu),
    "autocast": under(lambda: torch.autocast(torch.get_default_device().type)),
    "deepcopy": lambda f: copy.deepcopy(Module(f)),
    "torch_save": saved_and_loaded,
    "vmap": lambda f: func.vmap(f, (0, None)),
}


@each(KINDS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_values_and_gradients(wrapper, f, device):
    x, w = inputs(3)
    assert_close(value_and_gradients(WRAPPERS[wrapper](f), x, w), value_and_gradients(plain, x, w))


def stacked(w):
    return torch.stack([w, 2 * w, -w])


def batched_seeds(f, x, w):
    return torch.autograd.grad(f(x, w), (x, w), torch.stack([x, 2 * x]), is_grads_batched=True)


def reentrant(f, x, w):
    x, w = (leaf.detach().requires_grad_() for leaf in (x, w))
    checkpoint(loss(f), x, w, use_reentrant=True).backward()
    return x.grad, w.grad


REVERSE = {
    "vmap_axis_1": lambda f, x, w: func.vmap(f, (1, None), 1)(x.t(), w),
    "vmap_weight": lambda f, x, w: func.vmap(f, (None, 0))(x, stacked(w)),
    "vmap_nested": lambda f, x, w: func.vmap(func.vmap(f, (0, None)), (None, 0))(x, stacked(w)),
    "vmap_empty": lambda f, x, w: func.vmap(f, (0, None))(x[:0], w),
    "grad": lambda f, x, w: func.grad(loss(f), (0, 1))(x, w),
    "per_sample": lambda f, x, w: func.vmap(func.grad(loss(f), (0, 1)), (0, None))(x, w),
    "jacrev": lambda f, x, w: func.jacrev(f, (0, 1))(x, w),
    "batched_seeds": batched_seeds,
    "reentrant_checkpoint": reentrant,
    "inference": lambda f, x, w: under(torch.inference_mode)(f)(x, w),
    "functionalize": lambda f, x, w: func.functionalize(f)(x.detach(), w.detach()),
    "decomposed": lambda f, x, w: exported(f).run_decompositions().module()(x, w),
}
FORWARD = {
    "jvp": lambda f, x, w: func.jvp(f, (x, w), (x.cos(), w.sin())),
    "jacfwd": lambda f, x, w: func.jacfwd(f, (0, 1))(x, w),
    "hessian": lambda f, x, w: func.hessian(loss(f), (0, 1))(x, w),
    "jacfwd_twice": lambda f, x, w: func.jacfwd(func.jacfwd(loss(f)))(x, w),
}


@each(KINDS)
@pytest.mark.parametrize("transform", REVERSE)
def test_reverse_transforms(transform, f, device):
    if transform == "functionalize" and f is kinds.in_place:
        pytest.skip("PyTorch functionalises custom writes only while compiling or exporting")
    x, w = inputs(3)
    assert_close(REVERSE[transform](f, x, w), REVERSE[transform](plain, x, w))


@each(DERIVED)
@pytest.mark.parametrize("transform", FORWARD)
def test_forward_transforms(transform, f, device):
    x, w = inputs(3)
    assert_close(FORWARD[transform](f, x, w), FORWARD[transform](plain, x, w))


@each(DERIVED)
@pytest.mark.parametrize("transform", ["jvp", "per_sample"])
def test_transforms_inside_compile(transform, f, device):
    x, w = (leaf.detach() for leaf in inputs(3))
    run = (FORWARD | REVERSE)[transform]
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    assert_close(compiled(f, x, w), run(plain, x, w))


@each(REGISTERED)
def test_a_missing_forward_derivative_raises(f, device):
    with pytest.raises(RuntimeError, match="kinds::.*no forward-mode derivative"):
        FORWARD["jvp"](lambda x, w: f(x, w) + x, *inputs(3))


@pytest.mark.parametrize(
    ("f", "message"),
    [(kinds.weigh, "weigh_backward.*no backward"), (kinds.weigh_keeping, "keeping.*grad_out1")],
)
def test_a_missing_second_derivative_raises(f, message):
    x, w = inputs(3)
    (slope,) = torch.autograd.grad(f(x, w).sum() + x.exp().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match=message):
        slope.sum().backward()


@each(KINDS)
def test_compiled_autograd(f, device):
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        leaves = [inputs(3), inputs(3)]
        found = [value_and_gradients(f, x, w) for x, w in leaves]
    assert_close(found, [value_and_gradients(plain, x, w) for x, w in leaves])


@each(KINDS)
def test_meta_tensors_give_shapes_and_gradients(f, device):
    with torch.device("meta"):
        y, gradients = value_and_gradients(f, *inputs(2, 3))
    assert [tuple(t.shape) for t in (y, *gradients) if t.is_meta] == [(2, 3, 5), (2, 3, 5), (5,)]


OPERATORS = [op for op in KINDS.values() if isinstance(op, to.Op)]


@pytest.mark.parametrize("op", [*OPERATORS, kinds.weigh_in_place], ids=lambda op: op.__name__)
def test_opcheck_on_channels_last(op):
    x, w = inputs(2, 3, 4)
    x = x.detach().to(memory_format=torch.channels_last)
    arguments = (x.requires_grad_(op is not kinds.weigh_in_place), w)
    torch.library.opcheck(getattr(torch.ops.kinds, op.__name__), arguments)


def test_opcheck_on_permuted_inputs_and_indices(device):
    x = torch.randn(5, 3).t().requires_grad_()
    torch.library.opcheck(torch.ops.kinds.gathered, (x, torch.randn(5), torch.randperm(5)))


def test_vmap_over_an_index_tensor(device):
    (x, w), indices = inputs(3), torch.randint(5, (4, 5))
    mapped = func.vmap(kinds.gathered, (None, None, 0))
    assert_close(
        value_and_gradients(lambda x, w: mapped(x, w, indices), x, w),
        value_and_gradients(lambda x, w: x * x * w[indices][:, None], x, w),
    )


@pytest.mark.parametrize("f", [kinds.named, kinds.weigh], ids=["formula", "kernel"])
def test_autocast_with_a_float32_parameter(f):
    x, w = inputs(3)
    half = x.detach().bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        got = value_and_gradients(f, half, w)
    assert_close(got, value_and_gradients(lambda x, w: plain(x.float(), w), half, w))


def test_autocast_widens_only_what_a_kernel_does_not_allow():
    x, w = (leaf.bfloat16() for leaf in inputs(3))
    with torch.autocast("cpu", torch.bfloat16):
        assert kinds.named(x, w).dtype == torch.bfloat16
        assert_close(kinds.weigh(x, w), plain(x.float(), w.float()))
    with pytest.raises(RuntimeError, match="allowed dtypes are float32, float64"):
        kinds.weigh(x, w)


def test_symbolic_tracing_and_subclasses_see_the_operator():
    class Tagged(torch.Tensor): ...

    x, w = inputs(3)
    traced = torch.fx.symbolic_trace(Module(kinds.named))
    assert "torch.ops.kinds.named" in traced.code
    assert_close(traced(x, w), plain(x, w))
    assert type(kinds.pointwise(x.as_subclass(Tagged), 2.0)) is Tagged
