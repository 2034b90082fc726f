// Programs as mathematics that a person can read.
#pragma once

#include <string>

#include "ir/program.h"

namespace torch_ops {

// One line per store, each ending in a newline. A value that is used twice, or is deeply nested,
// is named on a line of its own, so the text is linear in the program's size.
std::string describe(const Program& program);

// One value of `program`, in the same notation.
std::string describe(const Program& program, Value value);

}  // namespace torch_ops
