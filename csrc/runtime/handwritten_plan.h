// What a hand-written or foreign kernel is promised of its tensors, on every host.
#pragma once

#include "definition/definition.h"

namespace torch_ops {

struct StridedShape {
  Shape<int64_t> sizes, strides;
};

// How an input reaches the kernel. It is broadcast to the whole batch, and then either used where
// it is or copied: cast, and dense in row-major order.
struct InputPlan {
  StridedShape shape;
  bool is_copied;
};

InputPlan plan_input(const Definition& definition, const TensorSpec& spec,
                     const TensorInfo<int64_t>& input, const Shape<int64_t>& batch, DType dtype);

// The kernel's view of such an input, or of an output: `...` is usually one axis, and a dense
// tensor has the usual strides even on its axes of length 1.
StridedShape as_kernel_sees(const Definition& definition, const TensorSpec& spec,
                            const TensorInfo<int64_t>& tensor);

}  // namespace torch_ops
