// Element types: their names, as in PyTorch, and how they promote.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <torch_ops/abi.h>

namespace torch_ops {

using DType = torch_ops_dtype;

std::string_view dtype_name(DType dtype);
std::string dtype_names(const std::vector<DType>& dtypes);  // "float32, float64"
std::optional<DType> find_dtype(std::string_view name);
int dtype_bytes(DType dtype);

constexpr bool is_integer(DType dtype) {
  return dtype >= TORCH_OPS_UINT8 && dtype <= TORCH_OPS_INT64;
}
constexpr bool is_half(DType dtype) {
  return dtype == TORCH_OPS_FLOAT16 || dtype == TORCH_OPS_BFLOAT16;
}
constexpr bool is_floating(DType dtype) {
  return dtype >= TORCH_OPS_FLOAT16 && dtype <= TORCH_OPS_FLOAT64;
}
constexpr bool is_complex(DType dtype) { return dtype >= TORCH_OPS_COMPLEX64; }

// As torch.can_cast: bool to integer to floating to complex, but never back.
bool can_cast(DType from, DType to);
// As torch.promote_types.
DType promote(DType a, DType b);
// As torch.result_type of a tensor that has axes and one that has none.
DType promote_with_scalar(DType tensor, DType scalar);

}  // namespace torch_ops
