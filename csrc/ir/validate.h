// The invariants of ir/value.h and ir/program.h, checked.
#pragma once

#include "ir/program.h"

namespace torch_ops {

// Throws std::invalid_argument, naming the broken rule, unless every value is well typed, every
// variable is bound, and the stores are in a running order.
void validate(const Program& program);

// The same for one node, whose operands are taken to be valid.
void validate(const Program& program, const Node& node);

}  // namespace torch_ops
