import pytest
import torch
from torch import Tensor

import torch_ops as to

lib = to.Library(
    "with_aten",
    code="""
    #include <ATen/core/Tensor.h>

    std::tuple<at::Tensor, std::vector<at::Tensor>> reshape_all(
        at::TensorList tensors, at::IntArrayRef sizes, const std::optional<at::Tensor>& bias) {
      at::Tensor total = bias ? bias->clone() : tensors.at(0).new_zeros({});
      std::vector<at::Tensor> reshaped;
      for (const at::Tensor& tensor : tensors) {
        reshaped.push_back(tensor.reshape(sizes).clone());
        total = total.add(tensor.sum());
      }
      return {total, reshaped};
    }

    std::vector<at::Tensor> multiply(at::Tensor a, const at::Tensor& b, int64_t fault) {
      if (fault == 1) return {};
      return {fault == 2 ? a.sum() : a.mm(b)};
    }
    """,
)


@lib.kernel(aten=True)
def reshape_all(
    tensors: list[Tensor], sizes: list[int], bias: Tensor | None = None
) -> tuple[Tensor, list[Tensor]]: ...


@lib.kernel("[m, k], [k, n] -> [m, n]", aten=True)
def multiply(a, b, fault: int = 0): ...


multiply.register_backward(lambda a, b, grad_out: (grad_out @ b.t(), a.t() @ grad_out))


def test_lists_and_optional_tensors_go_in_and_out():
    tensors = [torch.arange(6.0), torch.ones(3, 2)]
    total, reshaped = reshape_all(tensors, [2, 3])
    assert total == 21
    torch.testing.assert_close(reshaped, [tensor.reshape(2, 3) for tensor in tensors])
    assert reshape_all([], [], torch.tensor(5.0)) == (5, [])


def test_an_aten_error_names_the_operator_and_has_no_backtrace():
    with pytest.raises(RuntimeError, match=r"with_aten::reshape_all.*invalid for input") as error:
        reshape_all([torch.ones(5)], [2])
    assert "frame #" not in str(error.value)


def test_with_shapes_it_differentiates_and_compiles():
    to.check(multiply, torch.randn(3, 4), torch.randn(4, 2))
    with pytest.raises(RuntimeError, match="named sizes must agree"):
        multiply(torch.ones(3, 4), torch.ones(3, 4))


@pytest.mark.parametrize(("fault", "message"), [(1, "returned 0 results"), (2, r"\[2, 2\]")])
def test_results_at_odds_with_the_declaration_raise(fault, message):
    with pytest.raises(RuntimeError, match=message):
        multiply(torch.ones(2, 2), torch.ones(2, 2), fault)
