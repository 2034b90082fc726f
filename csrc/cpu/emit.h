// The entry point of the CPU back end.
#pragma once

#include <string>

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops::cpu {

// The statements of a function `void (const torch_ops_call* call)`, for any instruction set. It
// must be defined in a namespace nested in torch_ops::detail::simd, after including
// <torch_ops/detail/loops.h>.
std::string emit(const Program& program, const Variant& variant);

}  // namespace torch_ops::cpu
