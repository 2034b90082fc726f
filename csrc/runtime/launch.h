// Carries out a call's plan on the tensors of NumPy or TensorFlow.
#pragma once

#include "runtime/operation.h"

namespace torch_ops::hosts {

// A call whose inputs have been checked against the signature.
struct BoundCall {
  const Operation& operation;
  Host& host;
  const std::vector<torch_ops_tensor>& inputs;
  const std::vector<torch_ops_attribute>& attributes;
  const Binding<int64_t>& binding;  // empty without shapes
};

void launch_formula(const BoundCall& call);
void launch_handwritten(const BoundCall& call);

inline TensorInfo<int64_t> info_of(const torch_ops_tensor& tensor) {
  return {tensor.sizes, tensor.strides, tensor.rank, tensor.dtype, tensor.strides != nullptr};
}

}  // namespace torch_ops::hosts
