// Loop trees as text that a person can read.
#pragma once

#include <string>

#include "loops/tree.h"

namespace torch_ops {

// The stores that are still in the program, then a line for each statement, indented by its depth.
std::string describe(const Tree& tree);

}  // namespace torch_ops
