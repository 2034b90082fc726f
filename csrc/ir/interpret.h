// A scalar interpreter, for tests. It shares no arithmetic with the simplifier or the kernels, so
// it tells a wrong derivative from a wrong schedule.
#pragma once

#include <vector>

#include "ir/program.h"

namespace torch_ops {

// The value's type says which member holds it; a Bool is the integer 0 or 1.
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

struct Array {
  std::vector<int64_t> shape;
  std::vector<Scalar> elements;  // row-major
};

// What a run cost. A value is computed once for each point of the loops that it uses.
struct Counts {
  int64_t steps = 0;  // of all loops
  int64_t instructions = 0;
  int64_t loads = 0;
  int64_t writes = 0;
};

// Runs one batch element in float64 and returns the outputs. A fault is thrown as
// std::out_of_range if it is an index error, or else as std::runtime_error.
std::vector<Array> interpret(const Program& program, const std::vector<int64_t>& sizes,
                             const std::vector<Scalar>& attributes,
                             const std::vector<std::vector<Scalar>>& inputs, Counts& counts);

}  // namespace torch_ops
