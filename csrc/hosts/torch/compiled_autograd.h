// A recorded call as compiled autograd (torch._dynamo.config.compiled_autograd) takes it.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "hosts/torch/gradients.h"

namespace torch_ops {

// One for each '1' of Tape::saved.
using SavedVariables = c10::SmallVector<torch::autograd::SavedVariable, 2>;

// Adds all that the gradient depends on to the compiler's key, and makes its tensors inputs.
void collect_for_compiler(torch::dynamo::autograd::CompiledNodeArgs& arguments, const Tape& tape,
                          const SavedVariables& saved, const Mask& wanted);

// Puts the gradient in the compiler's graph, and returns the proxies of its results.
std::vector<at::Tensor> record_for_compiler(torch::dynamo::autograd::SwapSavedVariables& swapper,
                                            torch::autograd::Node& node, const Tape& tape,
                                            SavedVariables& saved, const Mask& wanted,
                                            const std::vector<at::Tensor>& seeds);

}  // namespace torch_ops
