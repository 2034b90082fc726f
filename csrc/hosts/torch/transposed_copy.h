// A copy between layouts whose contiguous axes differ, such as channels-last and row-major.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ops {

// Copies tile by tile on all threads, where `copy_` would use one thread or miss the cache at every
// element. False, with nothing written, if the tensors are small or differ in more than strides.
bool try_transposed_copy(const at::Tensor& target, const at::Tensor& source);

}  // namespace torch_ops
