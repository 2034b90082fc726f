// The call of the host's matrix product, in generated C++ for any target.
#pragma once

#include "loops/spelling.h"

namespace torch_ops {

// A block that returns if the host fails, and runs the statement `on_nan` if a NaN got past a
// guard. `spell` writes an integer of sizes, attributes and steps, or a condition on them.
std::string spell_product(const Tree& tree, const Statement& statement, const Glossary& glossary,
                          const std::function<std::string(Value)>& spell,
                          const std::string& on_nan);

}  // namespace torch_ops
