// Fits a call's tensors to the dense layouts that generated kernels read, copying as few as it can.
#pragma once

#include <utility>

#include "signature/sizes.h"
#include "signature/variant.h"

namespace torch_ops {

// The call's batch axes from the outermost in memory to the innermost. Empty means row-major.
using AxisOrder = SmallVector<int>;

// How a program or a signature sees one tensor.
struct Operand {
  int rank = 0;          // of its named axes; any before those are batch axes
  bool batched = false;  // whether it spans the batch in the ordinary call
};

// The order of the first input that spans the whole batch and is dense in some order, so that
// transposed and channels-last calls copy nothing.
template <class Int>
AxisOrder batch_order(const Shape<Int>& batch, const TensorInfo<Int>* inputs,
                      const Operand* operands, size_t input_count) {
  using Rules = SizeRules<Int>;
  const int batch_rank = static_cast<int>(batch.size());
  if (batch_rank < 2) return {};
  SmallVector<int> long_axes;  // innermost first
  for (int axis = batch_rank - 1; axis >= 0; --axis) {
    if (!Rules::is_equal(batch[axis], Int(1))) long_axes.push_back(axis);
  }
  for (size_t k = 0; k < input_count; ++k) {
    const TensorInfo<Int>& input = inputs[k];
    const int missing = batch_rank - (input.rank - operands[k].rank);
    if (input.rank < 0 || long_axes.empty() || long_axes[long_axes.size() - 1] < missing) continue;
    Int step(1);
    for (int axis = batch_rank - missing; axis < input.rank; ++axis) step *= input.sizes[axis];
    SmallVector<int> sorted = long_axes;
    size_t found = 0;
    for (size_t next = 0; next < sorted.size();) {
      const int axis = sorted[next] - missing;
      if (Rules::is_equal(input.sizes[axis], Int(1))) break;
      if (Rules::is_equal(input.strides[axis], step)) {
        step *= input.sizes[axis];
        std::swap(sorted[found], sorted[next]);
        next = ++found;
      } else {
        ++next;
      }
    }
    if (found < sorted.size()) continue;
    AxisOrder order;
    for (int axis = 0; axis < batch_rank; ++axis) order.push_back(axis);
    for (size_t place = 0; place < found; ++place) order[long_axes[place]] = sorted[place];
    return order;
  }
  return {};
}

// The strides of a dense tensor whose batch axes, all but the last `named_rank`, lie in `order`.
template <class Int>
Shape<Int> dense_strides(const Int* sizes, int rank, int named_rank, const AxisOrder& order) {
  Shape<Int> strides(rank, Int(1));
  Int step(1);
  const auto place = [&](int axis) {
    strides[axis] = step;
    if (SizeRules<Int>::is_equal(sizes[axis], Int(0))) return;
    // A product that overflows belongs to a tensor that cannot be allocated.
    step = SizeRules<Int>::apply(SizeExpression::Op::Mul, step, sizes[axis]).value_or(step);
  };
  const int ordered = order.empty() ? 0 : rank - named_rank;
  for (int axis = rank - 1; axis >= ordered; --axis) place(axis);
  const int missing = static_cast<int>(order.size()) - ordered;
  for (int position = static_cast<int>(order.size()) - 1; position >= 0; --position) {
    if (order[position] >= missing) place(order[position] - missing);
  }
  return strides;
}

// Whether a tensor has those strides, on every axis that is longer than 1. With `allow_repeats`,
// axes of stride 0 count as having length 1.
bool is_dense(const TensorInfo<int64_t>& tensor, int named_rank, const AxisOrder& order,
              bool allow_repeats);

// A Variant and its run-time extents, off the heap.
struct LayoutPlan {
  SmallVector<TensorLayout> tensors;
  Shape<int64_t> extents;  // of the collapsed batch axes; they follow the named sizes in a call

  bool matches(const Variant& variant, DType compute) const;
  Variant variant(DType compute) const;
};

// `tensors` are the inputs, which must be dense in `order` but for repeats, then the outputs, whose
// strides are not read. An output is summed over the batch axes that it lacks or has as 1.
// Neighbouring axes that all tensors treat alike become one, so new shapes rarely need new code.
LayoutPlan plan_layout(const Shape<int64_t>& batch, const AxisOrder& order,
                       const TensorInfo<int64_t>* tensors, const std::vector<Operand>& operands,
                       size_t input_count);

}  // namespace torch_ops
