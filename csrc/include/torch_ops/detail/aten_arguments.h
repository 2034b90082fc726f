// The tensors of a call to an aten=True kernel. Both sides are built against the same PyTorch.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

namespace torch_ops::detail {

// One vector for each tensor parameter and result: empty for None, any length for a list.
struct AtenArguments {
  std::vector<std::vector<at::Tensor>> inputs;
  std::vector<std::vector<at::Tensor>> outputs;  // arrives sized, with every vector empty
};

}  // namespace torch_ops::detail
