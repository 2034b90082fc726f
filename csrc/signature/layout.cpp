#include "signature/layout.h"

#include <algorithm>

namespace torch_ops {
namespace {

using Tensor = TensorInfo<int64_t>;

// The stride along one of the call's batch axes, or 0 if the tensor does not span it.
int64_t batch_stride(const Tensor& tensor, int named_rank, int batch_rank, int batch_axis) {
  const int axis = batch_axis - batch_rank + tensor.rank - named_rank;
  if (axis < 0 || tensor.sizes[axis] == 1 || repeats(tensor, axis)) return 0;
  return std::max<int64_t>(tensor.strides[axis], 1);  // an empty tensor may have any
}

// As TensorLayout::order. `innermost` holds the innermost of the call's axes in each collapsed one.
std::vector<int> stored_order(const Tensor& tensor, int named_rank, const Shape<int64_t>& batch,
                              const SmallVector<int>& innermost) {
  Shape<int64_t> sizes, strides;
  for (const int axis : innermost) {
    const int64_t stride = batch_stride(tensor, named_rank, static_cast<int>(batch.size()), axis);
    if (stride == 0) continue;
    sizes.push_back(batch[axis]);
    strides.push_back(stride);
  }
  for (int axis = tensor.rank - named_rank; axis < tensor.rank; ++axis) {
    if (repeats(tensor, axis)) continue;
    sizes.push_back(tensor.sizes[axis]);
    strides.push_back(tensor.strides[axis]);
  }
  const auto rank = static_cast<int>(sizes.size());
  const AxisOrder order =
      memory_order(rank, SmallVector<Tensor>(1, {sizes.data(), strides.data(), rank}));
  if (std::is_sorted(order.begin(), order.end())) return {};
  return {order.begin(), order.end()};
}

}  // namespace

int64_t element_count(const int64_t* sizes, size_t rank) {
  int64_t count = 1;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (__builtin_mul_overflow(count, sizes[axis], &count)) count = INT64_MAX;
  }
  return count;
}

bool is_dense(const Tensor& tensor, const AxisOrder& order, bool allow_repeats) {
  int64_t step = 1;
  bool fits = true;
  for_each_axis_outwards(tensor.rank, order, [&](int axis) {
    if (tensor.sizes[axis] == 1 || (allow_repeats && tensor.strides[axis] == 0)) return;
    fits = fits && tensor.strides[axis] == step &&
           !__builtin_mul_overflow(step, tensor.sizes[axis], &step);
  });
  return fits || element_count(tensor) == 0;
}

bool LayoutPlan::matches(const Variant& variant, DType compute) const {
  const auto same = [](const TensorLayout& a, const TensorLayout& b) {
    return a.dtype == b.dtype && a.batch_axes == b.batch_axes &&
           a.constant_axes == b.constant_axes && a.order == b.order;
  };
  return variant.compute == compute && variant.batch_rank == static_cast<int>(extents.size()) &&
         variant.fixed_sizes == fixed_sizes &&
         std::equal(tensors.begin(), tensors.end(), variant.tensors.begin(), variant.tensors.end(),
                    same);
}

Variant LayoutPlan::variant(DType compute) const {
  return {compute, static_cast<int>(extents.size()), {tensors.begin(), tensors.end()}, fixed_sizes};
}

bool is_tailored(const Variant& variant) {
  return !variant.fixed_sizes.empty() ||
         std::any_of(variant.tensors.begin(), variant.tensors.end(),
                     [](const TensorLayout& tensor) { return !tensor.order.empty(); });
}

void plan_layout(LayoutPlan& plan, const Shape<int64_t>& batch, const AxisOrder& order,
                 const Tensor* tensors, const std::vector<Operand>& operands, bool permuted) {
  const size_t count = operands.size();
  for (size_t k = 0; k < count; ++k) {
    TensorLayout& layout = plan.tensors.emplace_back();
    layout.dtype = tensors[k].dtype;
    const int first_named = tensors[k].rank - operands[k].rank;
    for (int axis = 0; axis < operands[k].rank; ++axis) {
      if (repeats(tensors[k], first_named + axis)) layout.constant_axes |= 1U << axis;
    }
  }

  const int batch_rank = static_cast<int>(batch.size());
  SmallVector<int> innermost;
  for (int place = 0; place < batch_rank; ++place) {
    const int axis = order.empty() ? place : order[place];
    if (batch[axis] == 1) continue;
    const auto stride = [&](size_t k, int along) {
      return batch_stride(tensors[k], operands[k].rank, batch_rank, along);
    };
    bool joins_last = !innermost.empty();
    for (size_t k = 0; joins_last && k < count; ++k) {
      const int64_t outer = stride(k, innermost.back()), inner = stride(k, axis);
      joins_last = permuted ? outer == inner * batch[axis] : (outer == 0) == (inner == 0);
    }
    if (joins_last) {
      plan.extents.back() *= batch[axis];
      innermost.back() = axis;
      continue;
    }
    for (size_t k = 0; k < count; ++k) {
      plan.tensors[k].batch_axes |= uint64_t{stride(k, axis) != 0} << plan.extents.size();
    }
    plan.extents.push_back(batch[axis]);
    innermost.push_back(axis);
  }

  for (size_t k = 0; permuted && k < count; ++k) {
    plan.tensors[k].order = stored_order(tensors[k], operands[k].rank, batch, innermost);
  }

  // A single batch element runs the ordinary kernel.
  const auto batched = [](const Operand& operand) { return operand.batched; };
  if (!plan.extents.empty() || std::none_of(operands.begin(), operands.end(), batched)) return;
  plan.extents.push_back(1);
  for (size_t k = 0; k < count; ++k) {
    TensorLayout& layout = plan.tensors[k];
    layout.batch_axes = operands[k].batched;
    if (!operands[k].batched || layout.order.empty()) continue;
    for (int& axis : layout.order) ++axis;
    layout.order.insert(layout.order.begin(), 0);
  }
}

}  // namespace torch_ops
