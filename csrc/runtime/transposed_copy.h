// A copy between layouts whose contiguous axes differ, such as channels-last and row-major.
#pragma once

#include <torch_ops/abi.h>

namespace torch_ops {

// Copies tile by tile on all threads, where a framework's copy would use one thread or miss the
// cache at every element. Both tensors are in the CPU's memory. False, with nothing written, if
// they are small or differ in more than strides.
bool try_transposed_copy(const torch_ops_tensor& target, const torch_ops_tensor& source);

}  // namespace torch_ops
