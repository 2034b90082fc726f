"""Optional attributes, lists of flags and strings, dtypes, devices, and kinds of errors."""

import math

import numpy as np
import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode

import torch_ops as to

lib = to.Library(
    "kinds",
    code="""
    #include <vector>
    using torch_ops::Span, torch_ops::View;

    void clip(View<const double, 1> x, std::optional<double> low, std::optional<double> high,
              View<double, 1> y) {
      for (int64_t i = 0; i < x.size(0); ++i) {
        y(i) = low && x(i) < *low ? *low : high && x(i) > *high ? *high : x(i);
      }
    }

    void clip_backward(View<const double, 1> x, View<const double, 1> g, std::optional<double> low,
                       std::optional<double> high, View<double, 1> y) {
      for (int64_t i = 0; i < x.size(0); ++i) {
        y(i) = (low && x(i) < *low) || (high && x(i) > *high) ? 0 : g(i);
      }
    }

    void steps(View<const double, 1> x, const std::vector<std::string_view>& names,
               Span<const bool> enabled, std::optional<int> repeats, std::optional<bool> negate,
               std::optional<std::string_view> last, View<double, 1> y) {
      for (int64_t i = 0; i < x.size(0); ++i) {
        double value = x(i);
        for (int round = 0; round < repeats.value_or(1); ++round) {
          for (size_t k = 0; k < names.size(); ++k) {
            if (enabled[k]) value = names[k] == "double" ? 2 * value : value + 1;
          }
        }
        y(i) = (negate ? (*negate ? -value : value) : 10 * value) + (last ? last->size() : 100);
      }
    }

    void truncating(View<const double, 1>, std::optional<int>, View<double, 1>) {}
    """,
)
with_aten = to.Library(
    "kinds_with_aten",
    code="""
    #include <ATen/core/Tensor.h>

    at::Tensor convert(const at::Tensor& x, at::ScalarType dtype, at::Device device,
                       std::optional<at::ScalarType> via, std::optional<at::Device> stop,
                       int64_t fault) {
      TORCH_CHECK_VALUE(fault != 1, "a bad value");
      TORCH_CHECK_TYPE(fault != 2, "a bad type");
      TORCH_CHECK_NOT_IMPLEMENTED(fault != 3, "not written");
      return x.to(stop.value_or(device), via.value_or(dtype)).to(device, dtype).clone();
    }
    """,
)
DOUBLE = [torch.float64]


@lib.kernel("[...] -> [...]", dtypes=DOUBLE)
def clip(x, low: float | None = None, high: float | None = 1.0): ...


@lib.kernel("[...], [...] -> [...]", dtypes=DOUBLE)
def clip_backward(x, grad_out, low: float | None, high: float | None): ...


@lib.kernel("[...] -> [...]", dtypes=DOUBLE)
def steps(
    x,
    names: list[str] = ("double", "add one"),
    enabled: list[bool] = (True, False),
    repeats: int | None = None,
    negate: bool | None = None,
    last: str | None = None,
): ...


@with_aten.kernel(aten=True)
def convert(
    x: Tensor,
    dtype: torch.dtype = torch.float64,
    device: torch.device = "cpu",
    via: torch.dtype | None = None,
    stop: torch.device | None = None,
    fault: int = 0,
) -> Tensor: ...


@convert.register_fake
def _(x, dtype, device, via, stop, fault):
    return torch.empty_like(x, dtype=dtype, device=device)


@convert.register_backward
def _(x, grad_out, dtype, device):
    assert (dtype, device) == (grad_out.dtype, grad_out.device)
    return grad_out.to(x.dtype)


clip.register_backward(clip_backward)
steps.register_backward(lambda grad_out, names, enabled: grad_out * len(names[0]) * sum(enabled))


@pytest.mark.parametrize("bounds", [(None, None), (-1.0, None), (None, 0.0), (-1, 0.5)])
def test_none_is_no_number_and_not_the_default(prepare, bounds):
    x = torch.linspace(-2.1, 2.1, 8, dtype=torch.float64, requires_grad=True)
    expected = x.clamp(-math.inf if bounds[0] is None else bounds[0], bounds[1])
    result = prepare(lambda x: clip(x, *bounds))(x)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (result, expected)))


def test_an_optional_float_that_changes_is_not_stale_when_compiled(prepare):
    x, compiled = torch.zeros(2, dtype=torch.float64), prepare(lambda x, low: clip(x, low))
    assert [compiled(x, low)[0].item() for low in (0.25, 0.5, None, 0.75)] == [0.25, 0.5, 0, 0.75]


def test_lists_of_strings_and_flags(prepare):
    def calls(x):
        return (
            steps(x),
            torch.ops.kinds.steps(x),
            steps(x, ["add", "double"], [True, True], 2, True, ""),
            steps(x, ["é"], [True], repeats=-1, negate=False, last="abc"),
        )

    x = torch.ones(1, dtype=torch.float64, requires_grad=True)
    results = prepare(calls)(x)
    assert [y.item() for y in results] == [120, 120, -10, 4]
    assert torch.autograd.grad(results[2], x)[0] == 6
    assert steps(x, [], []) == 110


def test_dtypes_and_devices_reach_the_kernel_the_fake_and_the_backward(prepare):
    x = torch.tensor([1.001, 2.0], requires_grad=True)
    result = prepare(lambda x: convert(x, via=torch.bfloat16, stop=torch.device("cpu")))(x)
    torch.testing.assert_close(result, x.bfloat16().double())
    result.sum().backward()
    assert x.grad.tolist() == [1, 1]
    assert torch.ops.kinds_with_aten.convert(x).dtype == torch.float64
    assert convert(x.detach(), torch.int8, "meta").is_meta
    with FakeTensorMode():
        assert convert(torch.ones(2), device="meta").is_meta


@pytest.mark.parametrize(
    ("fault", "kind"), [(1, ValueError), (2, TypeError), (3, NotImplementedError)]
)
@pytest.mark.parametrize("op", [convert, torch.ops.kinds_with_aten.convert])
def test_a_check_raises_its_own_kind_of_error_which_is_a_runtime_error(op, fault, kind):
    with pytest.raises(kind, match="kinds_with_aten::convert") as caught:
        op(torch.ones(1), fault=fault)
    assert isinstance(caught.value, RuntimeError)


def test_arguments_that_do_not_fit_raise():
    x = torch.ones(1, dtype=torch.float64)
    for call, words in [
        (lambda: clip(x, "low"), "a float or None for 'low'"),
        (lambda: steps(x, "double"), "a list of strs for 'names'"),
        (lambda: steps(x, enabled=[1, 0]), "a list of bools"),
        (lambda: steps(x, repeats=2**40), "holds only"),
        (lambda: convert(x, "float32"), "a dtype for 'dtype'"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            call()
    with pytest.raises(NotImplementedError, match="only PyTorch can pass 'low'"):
        to.hosts.as_numpy(clip)(np.ones(1))


def test_declarations_that_cannot_work_raise():
    def truncating(x, scale: float | None = None): ...

    def typed(x, dtype: torch.dtype): ...

    def misread(x: Tensor, dtype: torch.dtype = 3) -> Tensor: ...

    with pytest.raises(to.BuildError, match="would truncate it"):
        lib.kernel("[...] -> [...]")(truncating)(torch.ones(1, dtype=torch.float64))
    with pytest.raises(ValueError, match="needs aten=True"):
        lib.kernel("[...] -> [...]")(typed)
    with pytest.raises(TypeError, match="does not fit its annotation"):
        with_aten.kernel(aten=True)(misread)
    with pytest.raises(ValueError, match="'scale' is none of them"):
        lib.formula(truncating)
