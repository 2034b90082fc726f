// The call of the host's matrix product: its arguments, and as generated C++.
#pragma once

#include "loops/spelling.h"

namespace torch_ops {

// As in torch_ops_matrix.
struct Matrix {
  int64_t buffer;
  Value offset;
  Values strides;
};

// The result, the left operand and the right.
std::vector<Matrix> matrices_of(const Program& program, const Statement& product);

// A block that returns if the host fails, and runs the statement `on_nan` if a NaN got past a
// guard. `spell` writes an integer of sizes, attributes and steps, or a condition on them.
std::string spell_product(const Tree& tree, const Statement& statement, const Glossary& glossary,
                          const std::function<std::string(Value)>& spell,
                          const std::string& on_nan);

}  // namespace torch_ops
