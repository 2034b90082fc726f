// A forward kernel may save *residuals* for its gradient's, which then need not compute them again.
//
// Both kernels come from one program, `with_gradient`, and go through the same passes until its
// loops and layouts are settled. Only then does each drop the other's half, so they agree on what
// is saved and how. Residuals are a cache: no derivative is ever taken of a kernel that loads them.
#pragma once

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops {

// The variant with a layout for each tensor of the joint program, the other half's too.
Variant joint_variant(const Program& joint, const Variant& variant);

// Keeps the variant's half of the program. The residuals become further outputs, or inputs.
void keep_own_half(Program& joint, const Variant& variant);

// Whether the gradient has any use for residuals.
bool has_residuals(const Program& joint);

}  // namespace torch_ops
