// A hand-written kernel sees `...` as one axis, on every host.
#pragma once

#include <algorithm>
#include <optional>

#include "signature/sizes.h"

namespace torch_ops {

struct FoldedLayout {
  Shape<int64_t> sizes = Shape<int64_t>(1, 1);
  Shape<int64_t> strides = Shape<int64_t>(1, 1);
};

// The tensor with its batch axes as one, or nothing if no single stride steps through them.
inline std::optional<FoldedLayout> fold_batch_axes(const TensorInfo<int64_t>& tensor,
                                                   int named_rank) {
  const int batch_rank = tensor.rank - named_rank;
  const bool is_empty = std::count(tensor.sizes, tensor.sizes + tensor.rank, 0) > 0;
  FoldedLayout folded;
  int64_t& size = folded.sizes[0];
  int64_t& stride = folded.strides[0];
  for (int axis = batch_rank; axis < tensor.rank; ++axis) stride *= tensor.sizes[axis];
  for (int axis = batch_rank - 1; axis >= 0; --axis) {
    if (tensor.sizes[axis] == 1) continue;
    if (size == 1) stride = tensor.strides[axis];
    if (tensor.strides[axis] != stride * size && !is_empty) return std::nullopt;
    size *= tensor.sizes[axis];
  }
  folded.sizes.append(tensor.sizes + batch_rank, tensor.sizes + tensor.rank);
  folded.strides.append(tensor.strides + batch_rank, tensor.strides + tensor.rank);
  return folded;
}

}  // namespace torch_ops
