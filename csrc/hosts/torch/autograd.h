// Records calls for reverse mode, and carries forward mode's tangents through them.
#pragma once

#include "hosts/torch/call.h"

namespace torch_ops {

bool needs_autograd(const Call& call);

// `compute` gives the call's results below autograd, and must change no input.
TensorLists differentiate(Call& call, c10::function_ref<TensorLists(Call&)> compute);

}  // namespace torch_ops
