// How a kernel that was built for `to.check` starts its monitor.
#pragma once

#include <torch_ops/abi.h>

namespace torch_ops::detail::inspect {

enum class Use : uint8_t { Read, Written, Filled };  // Filled: it arrives uninitialised

struct Role {
  const char* name;
  int64_t element_bytes;
  Use use;
};

// Runs the kernel on copies of the tensors, and fails the call at its first mistake.
void run(const torch_ops_call* call, torch_ops_kernel kernel, const Role* roles, int count);

}  // namespace torch_ops::detail::inspect
