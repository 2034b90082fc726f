// The kernels that this process has loaded, and how it gets the others. Safe on any thread.
#pragma once

#include <string>

#include <torch_ops/abi.h>

#include "definition/kernel_spec.h"
#include "runtime/prebuilt.h"

namespace torch_ops {

// Looks among the loaded kernels, then for a hand-written one in wheels, then asks the builder.
// Holds no lock meanwhile.
const torch_ops_entry& find_kernel(const KernelSpec& spec);
const torch_ops_entry& find_kernel(const prebuilt::FormulaKernel& kernel);
// The same for a tailored kernel, which a call can do without. Null if builds are forbidden.
const torch_ops_entry* find_optional_kernel(const KernelSpec& spec);

// Opens a library for good, and adds its kernels. Throws std::runtime_error.
void load_kernels(const std::string& path);

// The entry must live as long as the process.
void add_kernel(const std::string& key, const torch_ops_entry* entry);

// A builder must load the kernel or throw, unless the kernel is optional.
using KernelBuilder = void (*)(const KernelSpec& spec);
void set_kernel_builder(KernelBuilder builder);
bool can_build_kernels();

}  // namespace torch_ops
