// The compiler's entry points. Each leaves its argument untouched and may run on any thread.
#pragma once

#include <string>
#include <vector>

#include <torch_ops/abi.h>

#include "compiler/ir/program.h"

namespace torch_ops {

// Turns a program as traced into the one that is stored, derived and scheduled: Checked nodes
// become check stores, and what nothing reads is dropped.
Program normalize(const Program& traced);

// Where a derivative's input comes from.
struct Origin {
  enum class Kind : uint8_t { Input, OutputGradient, InputTangent };
  Kind kind;
  int index;  // among the original's inputs, or its outputs
};

// A derivative keeps the original's sizes and attributes, in order, and has only the inputs that
// it reads (maybe none). It never reads the original's outputs and never raises a fault.
struct Derivative {
  Program program;
  std::vector<Origin> inputs;
  // For each output, the original's input (vjp) or output (jvp) whose shape it has.
  std::vector<int> outputs;
};

// The gradients of the `needed` inputs, given those of the `present` outputs; both must be Real.
// Every needed gradient is an output, even if it is zero. Throws LimitError.
Derivative vjp(const Program& program, const std::vector<bool>& needed,
               const std::vector<bool>& present);

// The tangents of all Real outputs, given those of the `present` inputs. Throws LimitError.
Derivative jvp(const Program& program, const std::vector<bool>& present);

// How one tensor lies in memory: dense and row-major over the batch axes that it spans, then its
// named axes that are not constant.
struct TensorLayout {
  torch_ops_dtype dtype = TORCH_OPS_FLOAT32;  // any real-valued one; converted on load and store
  // Bit k is set if it spans batch axis k. An input is broadcast along the others, and an output
  // summed over them.
  uint64_t batch_axes = 0;
  uint32_t constant_axes = 0;  // inputs only: bit k is set if named axis k has stride 0
};

// What a kernel is specialised on. At run time it reads `tensors[k].data`, `attributes`, and
// `sizes`: the program's, then `batch_rank` extents. Outputs arrive uninitialised.
struct Variant {
  torch_ops_dtype compute = TORCH_OPS_FLOAT32;  // or float64
  int batch_rank = 0;
  std::vector<TensorLayout> tensors;  // the inputs, then the outputs
};

// The statements of a function `void (const torch_ops_call* call)`, for any instruction set. It
// must be defined in a namespace nested in torch_ops::detail::simd, after including
// <torch_ops/detail/loops.h>.
std::string emit_cpu(const Program& program, const Variant& variant);

}  // namespace torch_ops
