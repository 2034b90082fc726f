#pragma once

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops {

// Where an input's element is compared with a number (constants, attributes and sizes), rounds the
// number to the input's dtype, as PyTorch does: in bfloat16, `x == 0.1` is true at 0.1.
// It must be the first pass: later ones rewrite a formula and its gradient differently, and the two
// must decide alike.
void round_compared_numbers(Program& program, const Variant& variant);

// Whether the pass makes the same of a program for both, so that inputs may be cast between them.
bool compares_alike(const Program& program, const Variant& a, const Variant& b);

}  // namespace torch_ops
