// A call's derivatives, derived or registered, as further calls.
#pragma once

#include "hosts/torch/call.h"

namespace torch_ops {

struct TensorMeta {
  SymShape shape;
  at::ScalarType dtype = at::ScalarType::Undefined;  // if the tensor is absent
};

// What the gradient needs to know of a call, apart from tensors. Tensors are numbered as they are
// laid end to end: the inputs, then the results.
struct Tape {
  // `needed` says which inputs require grad. The call has been bound.
  Tape(const Call& call, const TensorLists& results, Mask needed);

  Call call;            // with undefined tensors
  TensorLists results;  // likewise
  c10::SmallVector<TensorMeta, 3> metas;
  at::Device device = at::kCPU;
  Mask needed;
  Mask saved;                  // the tensors that the gradient may read
  Mask spare;                  // those of them that only a later release's gradient might
  const Rule* rule = nullptr;  // null if the gradient is derived
  bool is_prebuilt = false;    // then only the wheel's few derivatives are used
};

// The gradients of the `asked` inputs. Those of the others, and those that the rule leaves out,
// are undefined, as are the `result_gradients` of unused results.
std::vector<at::Tensor> gradients(const Tape& tape, const Tensors& saved,
                                  at::TensorList result_gradients, const Mask& asked,
                                  Residuals* residuals = nullptr);

// The tangents of a formula's outputs, from those of its inputs; some of each are undefined.
std::vector<at::Tensor> tangents(const Call& primal, const TensorLists& outputs,
                                 at::TensorList input_tangents);

// Those two, for a function whose gradient is not derived.
Mask saved_by_rule(const Tape& tape);
std::vector<at::Tensor> apply_rule(const Tape& tape, const Tensors& saved,
                                   at::TensorList result_gradients);

}  // namespace torch_ops
