// The order of a tensor's axes in memory, and the order that a formula gives its outputs.
// Tracing asks the same questions of symbolic sizes, and so gets the strides of a real call.
#pragma once

#include <algorithm>
#include <utility>

#include "signature/sizes.h"

namespace torch_ops {

// Axes from the outermost in memory to the innermost. Empty means row-major. As in broadcasting, a
// tensor with fewer axes has the last ones.
using AxisOrder = SmallVector<int>;

// How a program or a signature sees one tensor.
struct Operand {
  int rank = 0;          // of its named axes; any before those are batch axes
  bool batched = false;  // whether it spans the batch in the ordinary call
};

inline AxisOrder row_major(int rank) {
  AxisOrder order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

// The batch axes in `order`, then the named axes in theirs.
inline AxisOrder with_named_axes(AxisOrder order, int named_rank) {
  for (int k = 0; k < named_rank && !order.empty(); ++k) {
    order.push_back(static_cast<int>(order.size()));
  }
  return order;
}

// Calls `visit` with each of a tensor's axes, from the innermost.
template <class Visit>
void for_each_axis_outwards(int rank, const AxisOrder& order, const Visit& visit) {
  const int count = order.empty() ? rank : static_cast<int>(order.size());
  for (int place = count - 1; place >= 0; --place) {
    const int axis = order.empty() ? place : order[place] - (count - rank);
    if (axis >= 0) visit(axis);
  }
}

template <class Int>
Shape<Int> dense_strides(const Int* sizes, int rank, const AxisOrder& order = {}) {
  Shape<Int> strides(rank, Int(1));
  Int step(1);
  int left = rank;
  for_each_axis_outwards(rank, order, [&](int axis) {
    strides[axis] = step;
    if (--left == 0 || SizeRules<Int>::is_equal(sizes[axis], Int(0))) return;
    // A product that overflows belongs to a tensor that cannot be allocated.
    step = SizeRules<Int>::apply(SizeExpression::Op::Mul, step, sizes[axis]).value_or(step);
  });
  return strides;
}

// The order of the batch axes in the first input that spans them all and is dense, with its named
// axes innermost. So a pointwise formula copies no transposed or channels-last input.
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
    if (std::equal(sorted.begin(), sorted.end(), long_axes.begin())) return {};
    AxisOrder order = row_major(batch_rank);
    for (size_t place = 0; place < found; ++place) order[long_axes[place]] = sorted[place];
    return order;
  }
  return {};
}

// Sorts `items` from the outermost to the innermost, as PyTorch's elementwise operators sort axes.
// `is_inside(a, b)` may be empty, and an item that is compared with no other keeps its place.
template <class Items, class IsInside>
void sort_outermost_first(Items& items, const IsInside& is_inside) {
  for (size_t next = 1; next < items.size(); ++next) {
    for (size_t moving = next, before = next; before-- > 0;) {
      const std::optional<bool> swaps = is_inside(items[before], items[moving]);
      if (!swaps) continue;
      if (!*swaps) break;
      std::swap(items[before], items[std::exchange(moving, before)]);
    }
  }
}

// The order of `rank` axes in the `models`. For each pair of axes the first model that tells them
// apart decides: an axis of length 1 or stride 0 tells nothing.
template <class Int>
AxisOrder memory_order(int rank, const SmallVector<TensorInfo<Int>>& models) {
  using Rules = SizeRules<Int>;
  const auto is_inside = [&](int first, int second) -> std::optional<bool> {
    for (const TensorInfo<Int>& model : models) {
      const int a = first - (rank - model.rank), b = second - (rank - model.rank);
      const auto tells = [&](int axis) {
        return axis >= 0 && !Rules::is_equal(model.sizes[axis], Int(1)) &&
               !Rules::is_equal(model.strides[axis], Int(0));
      };
      if (!tells(a) || !tells(b)) continue;
      // This holds even for a symbolic size whose value is unknown.
      const auto span = Rules::apply(SizeExpression::Op::Mul, model.strides[a], model.sizes[a]);
      if (span && Rules::is_equal(*span, model.strides[b])) return true;
      if (Rules::is_less(model.strides[a], model.strides[b])) return true;
      if (Rules::is_less(model.strides[b], model.strides[a])) return false;
    }
    return std::nullopt;
  };
  AxisOrder order = row_major(rank);
  sort_outermost_first(order, is_inside);
  return order;
}

// Under layout="input", the order of an output with `rank` axes: that of the inputs with as many,
// or nothing if there is none. A gradient first follows the input that it belongs to, `target`.
template <class Int>
std::optional<AxisOrder> followed_order(int rank, const TensorInfo<Int>* inputs, size_t input_count,
                                        size_t target) {
  SmallVector<TensorInfo<Int>> models;
  if (target < input_count && inputs[target].rank == rank) models.push_back(inputs[target]);
  for (size_t k = 0; k < input_count; ++k) {
    if (inputs[k].rank == rank) models.push_back(inputs[k]);
  }
  if (models.empty()) return std::nullopt;
  return memory_order(rank, models);
}

}  // namespace torch_ops
