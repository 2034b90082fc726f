// The invariants of loops/tree.h, checked.
#pragma once

#include "loops/tree.h"

namespace torch_ops {

// Throws std::invalid_argument, naming the broken rule, unless every value is well typed, every
// variable and total is bound, and each statement stands where it may. What depends on the sizes,
// such as a race, is left to `interpret`.
void validate(const Tree& tree);

}  // namespace torch_ops
