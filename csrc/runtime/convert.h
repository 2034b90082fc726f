// Fills and reads back the stand-ins of a call plan, for hosts that have no operators to do it.
#pragma once

#include <torch_ops/abi.h>

namespace torch_ops {

// Both work on real-valued tensors in the CPU's memory, whose axes line up at the last.

// Casts and broadcasts. Where `target` has length 1, only the first element of `source` is read.
void copy_converted(const torch_ops_tensor& target, const torch_ops_tensor& source);

// Casts, and sums in float64 over the axes that `target` lacks or has as 1.
void sum_converted(const torch_ops_tensor& target, const torch_ops_tensor& source);

}  // namespace torch_ops
