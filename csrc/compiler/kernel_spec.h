// Names one kernel to build or look up, whoever hosts it.
#pragma once

#include <string>
#include <vector>

#include "compiler/definition.h"

namespace torch_ops {

enum class Device : uint8_t { Cpu, Cuda };

struct KernelSpec {
  Definition::Pointer definition;
  const Routine* routine = nullptr;  // the definition's, or a derivative; null if hand-written
  // Of a hand-written kernel only `tensors[k].dtype` is used, for the inputs (absent ones too) and
  // the outputs. With aten=True or without shapes, one kernel serves all, and `tensors` is empty.
  Variant variant;
  Device device = Device::Cpu;

  // What a library's manifest lists it under: letters, digits and punctuation that needs no escape.
  std::string key() const;
};

// The ordinary layout: one batch axis, which every tensor with `...` spans. `dtypes` are those of
// the inputs, then the outputs. Any call can be made to fit it, by copies and sums.
Variant dense_variant(const Routine& routine, DType compute, const std::vector<DType>& dtypes);

// What a wheel holds: dense kernels for each choice among `dtypes` (empty for all that are
// allowed) and, for a formula with no backward of its own, for all gradients up to `order`.
std::vector<KernelSpec> list_kernels(const Definition::Pointer& definition, Device device,
                                     const std::vector<DType>& dtypes, int order, bool jvp);

}  // namespace torch_ops
