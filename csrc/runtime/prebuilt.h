// The kernels that installed wheels hold. All of it is safe to call from any thread.
//
// A library is passed over, with a warning, if the operator or a file that it was built from has
// been edited since, if it is tied to another PyTorch, or if one of the GPUs cannot run it.
#pragma once

#include <string>

#include "definition/kernel_spec.h"
#include "runtime/manifest.h"

namespace torch_ops::prebuilt {

// Makes a wheel's kernels available. Loads no library. Throws as `read_manifest` does.
const Manifest& add_manifest(const std::string& path);

bool empty();

// The library that holds a hand-written kernel, for the best instruction set of this CPU, or "".
std::string find_handwritten(const KernelSpec& spec);

// A formula's dense kernel. It may read other inputs than the one that this release would derive.
struct FormulaKernel {
  std::string library, key;
  Usage usage;
  Variant variant;
  Format format;
};

// Null if no wheel holds it. What is found lives as long as the process.
const FormulaKernel* find_formula(const Definition& definition, const Routine& routine,
                                  Device device, const DTypeBinding& dtypes);

// Whether a wheel of format 1 was built from this definition.
bool is_in_format_1_wheel(const Definition& definition);

}  // namespace torch_ops::prebuilt
