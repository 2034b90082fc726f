// What format 1 called kernels and derivatives. This runs only when such a wheel or graph is met.
//
// Format 1 has no record of what a kernel reads, and names it by a digest of its program. So the
// program is built and derived again under the rules of Format::One, and must match exactly. Each
// routine here belongs to a `Definition::in_format_1()`.
#pragma once

#include <string>
#include <string_view>

#include "definition/kernel_spec.h"

namespace torch_ops::format1 {

// A stored program, with the numbers that its variables had when it was traced. The text drops
// them, but its derivatives depend on them.
Program as_traced(const Program& stored);

// The key in a wheel's manifest of the routine's kernel, which is `dense`.
std::string kernel_key(const Routine& routine, const Variant& dense, Device device);

// The derivative at a stored path, whose masks cover only the inputs that each step reads.
// Throws std::invalid_argument.
const Routine& follow(const Routine& formula, std::string_view path);

}  // namespace torch_ops::format1
