// Finishes a traced program, and derives from it. Each leaves its argument untouched and may run on
// any thread.
#pragma once

#include <vector>

#include "ir/program.h"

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

// The program and its gradient from all Real outputs, as one. It has all the inputs and then the
// seeds, and the outputs and then the gradients. In the second, the two halves also share the
// costly reductions. Both throw LimitError.
Program beside_vjp(const Program& program, const std::vector<bool>& needed);
Program with_gradient(const Program& program, const std::vector<bool>& needed);

// The tangents of all Real outputs, given those of the `present` inputs. Throws LimitError.
Derivative jvp(const Program& program, const std::vector<bool>& present);

}  // namespace torch_ops
