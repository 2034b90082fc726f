// The entry point of the CUDA back end.
#pragma once

#include <string>

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops::cuda {

// Kernels, and a function `void run(const torch_ops_call* call)` that launches them. They belong in
// a namespace of their own inside torch_ops::detail::cuda, after <torch_ops/detail/cuda.h> and a
// device string `kOperator` that names the operator in assertions.
std::string emit(const Program& program, const Variant& variant);

}  // namespace torch_ops::cuda
