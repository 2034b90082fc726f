#include "signature/layout.h"

#include <algorithm>

namespace torch_ops {
namespace {

int axis_at(const AxisOrder& order, int position) {
  return order.empty() ? position : order[position];
}

bool is_empty(const TensorInfo<int64_t>& tensor) {
  return std::find(tensor.sizes, tensor.sizes + tensor.rank, 0) != tensor.sizes + tensor.rank;
}

bool repeats(const TensorInfo<int64_t>& tensor, int axis) {
  return tensor.strides[axis] == 0 && tensor.sizes[axis] > 1 && !is_empty(tensor);
}

}  // namespace

bool is_dense(const TensorInfo<int64_t>& tensor, int named_rank, const AxisOrder& order,
              bool allow_repeats) {
  int64_t step = 1;
  const auto fits = [&](int axis) {
    if (tensor.sizes[axis] == 1 || (allow_repeats && tensor.strides[axis] == 0)) return true;
    const bool expected = tensor.strides[axis] == step;
    return expected && !__builtin_mul_overflow(step, tensor.sizes[axis], &step);
  };
  const int ordered = order.empty() ? 0 : tensor.rank - named_rank;
  for (int axis = tensor.rank - 1; axis >= ordered; --axis) {
    if (!fits(axis)) return is_empty(tensor);
  }
  const int missing = static_cast<int>(order.size()) - ordered;
  for (int position = static_cast<int>(order.size()) - 1; position >= 0; --position) {
    if (order[position] >= missing && !fits(order[position] - missing)) return is_empty(tensor);
  }
  return true;
}

bool LayoutPlan::matches(const Variant& variant, DType compute) const {
  const auto same = [](const TensorLayout& a, const TensorLayout& b) {
    return a.dtype == b.dtype && a.batch_axes == b.batch_axes && a.constant_axes == b.constant_axes;
  };
  return variant.compute == compute && variant.batch_rank == static_cast<int>(extents.size()) &&
         std::equal(tensors.begin(), tensors.end(), variant.tensors.begin(), variant.tensors.end(),
                    same);
}

Variant LayoutPlan::variant(DType compute) const {
  return {compute, static_cast<int>(extents.size()), {tensors.begin(), tensors.end()}};
}

LayoutPlan plan_layout(const Shape<int64_t>& batch, const AxisOrder& order,
                       const TensorInfo<int64_t>* tensors, const std::vector<Operand>& operands,
                       size_t input_count) {
  LayoutPlan plan;
  const size_t count = operands.size();
  for (size_t k = 0; k < count; ++k) {
    TensorLayout layout{tensors[k].dtype};
    const int first_named = tensors[k].rank - operands[k].rank;
    for (int axis = 0; k < input_count && axis < operands[k].rank; ++axis) {
      if (repeats(tensors[k], first_named + axis)) layout.constant_axes |= 1U << axis;
    }
    plan.tensors.push_back(layout);
  }

  const int batch_rank = static_cast<int>(batch.size());
  for (int position = 0; position < batch_rank; ++position) {
    const int batch_axis = axis_at(order, position);
    if (batch[batch_axis] == 1) continue;
    const auto spans = [&](size_t k) {
      const int axis = batch_axis - batch_rank + tensors[k].rank - operands[k].rank;
      return axis >= 0 && tensors[k].sizes[axis] != 1 &&
             (k >= input_count || !repeats(tensors[k], axis));
    };
    const size_t next = plan.extents.size();
    bool like_last = next > 0;
    for (size_t k = 0; like_last && k < count; ++k) {
      like_last = spans(k) == static_cast<bool>(plan.tensors[k].batch_axes >> (next - 1) & 1);
    }
    if (like_last) {
      plan.extents.back() *= batch[batch_axis];
      continue;
    }
    plan.extents.push_back(batch[batch_axis]);
    for (size_t k = 0; k < count; ++k) plan.tensors[k].batch_axes |= uint64_t{spans(k)} << next;
  }

  // A single batch element runs the ordinary kernel.
  const auto batched = [](const Operand& operand) { return operand.batched; };
  if (plan.extents.empty() && std::any_of(operands.begin(), operands.end(), batched)) {
    plan.extents.push_back(1);
    for (size_t k = 0; k < count; ++k) plan.tensors[k].batch_axes = operands[k].batched;
  }
  return plan;
}

}  // namespace torch_ops
