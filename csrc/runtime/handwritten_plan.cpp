#include "runtime/handwritten_plan.h"

namespace torch_ops {
namespace {

bool spans_batch(const Definition& definition, const TensorSpec& spec) {
  return spec.batched && definition.signature().has_shapes();
}

bool folds_batch(const Definition& definition, const TensorSpec& spec) {
  const KernelDescription& description = definition.description();
  return spans_batch(definition, spec) && description.fold_batch && !description.aten;
}

// The tensor with its batch axes as one, or nothing if no single stride steps through them.
std::optional<StridedShape> folded(const TensorInfo<int64_t>& tensor, int named_rank) {
  const int batch_rank = tensor.rank - named_rank;
  int64_t size = 1;
  int64_t stride = element_count(tensor.sizes + batch_rank, named_rank);
  for (int axis = batch_rank - 1; axis >= 0; --axis) {
    if (tensor.sizes[axis] == 1) continue;
    if (size == 1) stride = tensor.strides[axis];
    if (tensor.strides[axis] != stride * size && element_count(tensor) > 0) return std::nullopt;
    size *= tensor.sizes[axis];
  }
  StridedShape shape{Shape<int64_t>(1, size), Shape<int64_t>(1, stride)};
  shape.sizes.append(tensor.sizes + batch_rank, tensor.sizes + tensor.rank);
  shape.strides.append(tensor.strides + batch_rank, tensor.strides + tensor.rank);
  return shape;
}

}  // namespace

InputPlan plan_input(const Definition& definition, const TensorSpec& spec,
                     const TensorInfo<int64_t>& input, const Shape<int64_t>& batch, DType dtype) {
  InputPlan plan{{}, !input.is_readable || input.dtype != dtype};
  auto& [sizes, strides] = plan.shape;
  const bool is_broadcast = spans_batch(definition, spec);
  if (is_broadcast) sizes = batch;
  sizes.append(input.sizes + (is_broadcast ? input.rank - spec.rank() : 0),
               input.sizes + input.rank);
  const auto rank = static_cast<int>(sizes.size());
  if (!plan.is_copied) {
    for (int axis = 0; axis < rank; ++axis) {
      const int own = axis - (rank - input.rank);
      strides.push_back(own >= 0 && input.sizes[own] == sizes[axis] ? input.strides[own] : 0);
    }
    const TensorInfo<int64_t> view{sizes.data(), strides.data(), rank};
    plan.is_copied = !is_dense(view, {}, false) &&
                     (!definition.description().strided ||
                      (folds_batch(definition, spec) && !folded(view, spec.rank())));
  }
  if (plan.is_copied) strides = dense_strides(sizes.data(), rank);
  return plan;
}

StridedShape as_kernel_sees(const Definition& definition, const TensorSpec& spec,
                            const TensorInfo<int64_t>& tensor) {
  StridedShape shape = folds_batch(definition, spec)
                           ? folded(tensor, spec.rank()).value()
                           : StridedShape{{tensor.sizes, tensor.sizes + tensor.rank},
                                          {tensor.strides, tensor.strides + tensor.rank}};
  if (is_dense(tensor, {}, false)) {
    shape.strides = dense_strides(shape.sizes.data(), static_cast<int>(shape.sizes.size()));
  }
  return shape;
}

}  // namespace torch_ops
