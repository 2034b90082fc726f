// Describes a call's dense tensors as the Variant of a generated kernel.
#pragma once

#include "signature/memory_order.h"
#include "signature/variant.h"

namespace torch_ops {

// Of a tensor that exists, or else as many as fit in the result.
int64_t element_count(const int64_t* sizes, size_t rank);
inline int64_t element_count(const TensorInfo<int64_t>& tensor) {
  return element_count(tensor.sizes, tensor.rank);
}

// Whether all the elements along the axis are one, as after `expand`.
inline bool repeats(const TensorInfo<int64_t>& tensor, int axis) {
  return tensor.strides[axis] == 0 && tensor.sizes[axis] > 1 && element_count(tensor) > 0;
}

// Whether a tensor has the `dense_strides` of `order`, on every axis that is longer than 1. With
// `allow_repeats`, axes of stride 0 count as having length 1.
bool is_dense(const TensorInfo<int64_t>& tensor, const AxisOrder& order, bool allow_repeats);

// A Variant and its run-time extents, off the heap while it is row-major and fixes no size.
struct LayoutPlan {
  SmallVector<TensorLayout> tensors;
  Shape<int64_t> extents;  // of the collapsed batch axes; they follow the named sizes in a call
  std::vector<int64_t> fixed_sizes;

  bool matches(const Variant& variant, DType compute) const;
  Variant variant(DType compute) const;
};

// Whether it has a memory order or a constant size, and so suits few calls.
bool is_tailored(const Variant& variant);

// Fills in `plan` for `tensors`, which are dense but for repeats and have their batch axes in
// `order`. Unless they are `permuted`, their named axes are innermost and row-major. An output is
// summed over the batch axes that it lacks or has as 1.
// Neighbouring axes that all tensors treat alike become one, so new shapes rarely need new code.
void plan_layout(LayoutPlan& plan, const Shape<int64_t>& batch, const AxisOrder& order,
                 const TensorInfo<int64_t>* tensors, const std::vector<Operand>& operands,
                 bool permuted);

}  // namespace torch_ops
