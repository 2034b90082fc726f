#include "runtime/convert.h"

#include <stdexcept>
#include <vector>

#include <torch_ops/half.h>

#include "runtime/transposed_copy.h"
#include "signature/layout.h"

namespace torch_ops {
namespace {

// Calls `visit` with the tensor's data, as a pointer to its element type.
template <class Visit>
void with_elements(const torch_ops_tensor& tensor, const Visit& visit) {
  // clang-format off
  switch (tensor.dtype) {
    case TORCH_OPS_BOOL: return visit(static_cast<bool*>(tensor.data));
    case TORCH_OPS_UINT8: return visit(static_cast<uint8_t*>(tensor.data));
    case TORCH_OPS_INT8: return visit(static_cast<int8_t*>(tensor.data));
    case TORCH_OPS_INT16: return visit(static_cast<int16_t*>(tensor.data));
    case TORCH_OPS_INT32: return visit(static_cast<int32_t*>(tensor.data));
    case TORCH_OPS_INT64: return visit(static_cast<int64_t*>(tensor.data));
    case TORCH_OPS_FLOAT16: return visit(static_cast<Half*>(tensor.data));
    case TORCH_OPS_BFLOAT16: return visit(static_cast<BFloat16*>(tensor.data));
    case TORCH_OPS_FLOAT32: return visit(static_cast<float*>(tensor.data));
    case TORCH_OPS_FLOAT64: return visit(static_cast<double*>(tensor.data));
    default: throw std::logic_error("a formula has no complex tensors");
  }
  // clang-format on
}

// The half types convert only through float.
template <class T>
using Plain = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

struct Row {
  int64_t length, target, source, target_step, source_step;
};

int64_t stride_along(const torch_ops_tensor& tensor, int axis, int rank) {
  const int own = axis - (rank - tensor.rank);
  return own < 0 || tensor.sizes[own] == 1 ? 0 : tensor.strides[own];
}

// Visits the elements of `whole`, which is one of the other two, by rows along its innermost axis.
template <class Visit>
void for_each_row(const torch_ops_tensor& whole, const torch_ops_tensor& target,
                  const torch_ops_tensor& source, const Visit& visit) {
  const int rank = whole.rank;
  const int64_t count = element_count(whole.sizes, rank);
  int inner = -1;
  for (int axis = 0; axis < rank; ++axis) {
    if (whole.sizes[axis] == 1) continue;
    if (inner < 0 || whole.strides[axis] < whole.strides[inner]) inner = axis;
  }
  if (inner < 0) return visit(Row{1, 0, 0, 0, 0});
  for (int64_t index = 0; index * whole.sizes[inner] < count; ++index) {
    Row row{whole.sizes[inner], 0, 0, stride_along(target, inner, rank),
            stride_along(source, inner, rank)};
    int64_t rest = index;
    for (int axis = rank - 1; axis >= 0; --axis) {
      if (axis == inner) continue;
      row.target += rest % whole.sizes[axis] * stride_along(target, axis, rank);
      row.source += rest % whole.sizes[axis] * stride_along(source, axis, rank);
      rest /= whole.sizes[axis];
    }
    visit(row);
  }
}

template <class To, class From>
void copy_row(To* target, const From* source, const Row& row) {
  for (int64_t k = 0; k < row.length; ++k) {
    const auto value = static_cast<Plain<From>>(source[row.source + k * row.source_step]);
    target[row.target + k * row.target_step] = static_cast<Plain<To>>(value);
  }
}

}  // namespace

void copy_converted(const torch_ops_tensor& target, const torch_ops_tensor& source) {
  if (try_transposed_copy(target, source)) return;
  for_each_row(target, target, source, [&](const Row& row) {
    with_elements(target, [&](auto* to) {
      with_elements(source, [&](const auto* from) { copy_row(to, from, row); });
    });
  });
}

void sum_converted(const torch_ops_tensor& target, const torch_ops_tensor& source) {
  const int64_t count = element_count(target.sizes, target.rank);
  if (count == element_count(source.sizes, source.rank)) return copy_converted(target, source);
  std::vector<double> totals(count);
  const Shape<int64_t> strides = dense_strides(target.sizes, target.rank);
  const torch_ops_tensor wide{totals.data(), target.sizes, strides.data(), target.rank,
                              TORCH_OPS_FLOAT64};
  for_each_row(source, wide, source, [&](const Row& row) {
    with_elements(source, [&](auto* from) {
      using Term = Plain<std::remove_pointer_t<decltype(from)>>;
      for (int64_t k = 0; k < row.length; ++k) {
        totals[row.target + k * row.target_step] +=
            static_cast<double>(static_cast<Term>(from[row.source + k * row.source_step]));
      }
    });
  });
  copy_converted(target, wide);
}

}  // namespace torch_ops
