// A scalar interpreter of loop trees, for tests. It runs a tree as it is after any pass.
#pragma once

#include <map>
#include <string>

#include "ir/evaluate.h"
#include "loops/tree.h"

namespace torch_ops {

struct Array {
  std::vector<Scalar> elements;  // row-major
};

struct Interpretation {
  std::vector<Array> outputs;
  // What the run cost: "loads", "writes", "instructions", "allocated" and so on.
  std::map<std::string, int64_t> counts;
};

// Runs the tree in float64. A formula's fault is thrown as Evaluator::raise does. A fault of the
// tree is a std::logic_error: a race, an access outside memory, or a read of what nothing wrote.
Interpretation interpret(const Tree& tree, const std::vector<int64_t>& sizes,
                         const std::vector<Scalar>& attributes,
                         const std::vector<std::vector<Scalar>>& inputs, int64_t most_steps);

}  // namespace torch_ops
