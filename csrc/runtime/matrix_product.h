// PyTorch's matrix product, lent to kernels.
#pragma once

#include <torch_ops/abi.h>

namespace torch_ops {

// False in a forked child, where the library would wait for ever on its parent's threads.
bool can_multiply();

// As torch_ops_call::multiply, but a failure is thrown. `gpu` is the number of the device that the
// memory is on, or -1 for the CPU. Work on a GPU goes to PyTorch's current stream.
torch_ops_outcome multiply(const torch_ops_product& product, int gpu);

}  // namespace torch_ops
