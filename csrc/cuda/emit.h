// The entry point of the CUDA back end.
#pragma once

#include <string>
#include <vector>

#include <torch_ops/detail/launch/plan.h>

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops::cuda {

// The kernels as text, and their launches as data. See detail/launch/plan.h.
struct LaunchPlan {
  // `code` defines the kernel `name`. It belongs in a namespace of its own inside
  // torch_ops::detail::cuda, after <torch_ops/detail/cuda.h>, the type `Index` and a device string
  // `kOperator` that names the operator in assertions.
  struct Kernel {
    std::string name;
    std::string code;
  };

  std::vector<Kernel> kernels;
  std::vector<detail::launch::Step> steps;
  std::vector<int32_t> operands;
  std::vector<int64_t> registers;
  std::vector<std::string> messages;
};

// The kernels are called after `name`, which is what a profiler shows.
LaunchPlan emit(const Program& program, const Variant& variant, const std::string& name);

}  // namespace torch_ops::cuda
