// Names one kernel to build or look up, whoever hosts it.
#pragma once

#include <string>
#include <vector>

#include "definition/definition.h"
#include "signature/bind.h"

namespace torch_ops {

enum class Device : uint8_t { Cpu, Cuda };

inline const char* device_name(Device device) { return device == Device::Cpu ? "cpu" : "cuda"; }

struct KernelSpec {
  Definition::Pointer definition;
  const Routine* routine = nullptr;  // the definition's, or a derivative; null if hand-written
  // Of a hand-written kernel only `tensors[k].dtype` is used, for the inputs (absent ones too) and
  // the outputs. With aten=True or without shapes, one kernel serves all, and `tensors` is empty.
  Variant variant;
  Device device = Device::Cpu;
  std::string wheel_name;  // only for a formula's kernel that is built for a wheel

  // What its library lists it under: letters, digits and punctuation that needs no escape.
  std::string key() const;
  // What a formula's kernel is scheduled from.
  Program program() const;
};

// The results of one saved reduction, for each batch element: `factor` times those named sizes.
struct SavedCount {
  double factor = 1;
  std::vector<int64_t> sizes = {};
};
using SavedCounts = std::vector<SavedCount>;

// None if the formula's forward can save nothing for the gradients of the `needed` inputs.
std::optional<SavedCounts> residuals_of(const Routine& formula, const Mask& needed);

// What a wheel's manifest calls a formula's kernel. Nothing in it depends on what was derived.
std::string name_in_wheel(const Definition& definition, const Routine& routine, Device device,
                          const DTypeBinding& dtypes);
std::string key_in_wheel(const std::string& name, const Usage& usage);

// The layout of a wheel's kernels: one batch axis, which every tensor with `...` spans. Any call
// can be made to fit it, by copies and sums.
Variant dense_variant(const Signature& signature, const Routine& routine, const Usage& usage,
                      const DTypeBinding& dtypes);

// What a wheel holds: dense kernels for each choice among `dtypes` (empty for all that are
// allowed) and, for a formula with no backward of its own, for all gradients up to `order`.
std::vector<KernelSpec> list_kernels(const Definition::Pointer& definition, Device device,
                                     const std::vector<DType>& dtypes, int order, bool jvp,
                                     bool for_wheel);

}  // namespace torch_ops
