// A formula's CUDA kernels that are built just in time. No host code is compiled for them.
#pragma once

#include <functional>

#include <torch_ops/abi.h>

#include "cuda/emit.h"

namespace torch_ops {

// Gives a cubin or PTX with one kernel of the plan, for a GPU such as sm_90's 90. It may throw.
using CompileKernel = std::function<std::string(int kernel, bool is_narrow, int architecture)>;

// It lives as long as the process, and compiles each kernel when that is first launched.
// `is_written` has a flag for each of its tensors.
const torch_ops_entry* make_cuda_entry(cuda::LaunchPlan plan, std::vector<bool> is_written,
                                       CompileKernel compile);

// Their architectures, as above. None if there is no driver.
std::vector<int> visible_gpus();

// Whether code for "sm_80", "sm_90a" or "compute_90" runs on the GPU.
bool runs_on(const std::string& architecture, int gpu);

}  // namespace torch_ops
