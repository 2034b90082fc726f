#include "signature/dtype.h"

#include <algorithm>
#include <iterator>

namespace torch_ops {
namespace {

struct Row {
  std::string_view name;
  int bytes;
};

// In the order of torch_ops_dtype.
constexpr Row kDTypes[] = {{"bool", 1},    {"uint8", 1},   {"int8", 1},      {"int16", 2},
                           {"int32", 4},   {"int64", 8},   {"float16", 2},   {"bfloat16", 2},
                           {"float32", 4}, {"float64", 8}, {"complex64", 8}, {"complex128", 16}};

int category(DType dtype) {
  if (is_complex(dtype)) return 3;
  return is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

}  // namespace

std::string_view dtype_name(DType dtype) { return kDTypes[dtype].name; }
int dtype_bytes(DType dtype) { return kDTypes[dtype].bytes; }

std::string dtype_names(const std::vector<DType>& dtypes) {
  std::string text;
  for (const DType dtype : dtypes) text.append(text.empty() ? "" : ", ").append(dtype_name(dtype));
  return text;
}

std::optional<DType> find_dtype(std::string_view name) {
  for (size_t k = 0; k < std::size(kDTypes); ++k) {
    if (kDTypes[k].name == name) return static_cast<DType>(k);
  }
  return std::nullopt;
}

bool can_cast(DType from, DType to) { return category(from) <= category(to); }

DType promote(DType a, DType b) {
  const DType low = std::min(a, b), high = std::max(a, b);
  // The enumerators rise with range, but for three pairs of which neither holds the other.
  if (low == TORCH_OPS_UINT8 && high == TORCH_OPS_INT8) return TORCH_OPS_INT16;
  if (low == TORCH_OPS_FLOAT16 && high == TORCH_OPS_BFLOAT16) return TORCH_OPS_FLOAT32;
  if (low == TORCH_OPS_FLOAT64 && high == TORCH_OPS_COMPLEX64) return TORCH_OPS_COMPLEX128;
  return high;
}

DType promote_with_scalar(DType tensor, DType scalar) {
  if (category(scalar) <= category(tensor)) return tensor;
  return is_floating(tensor) ? promote(tensor, TORCH_OPS_COMPLEX64) : scalar;
}

}  // namespace torch_ops
