// Whether a kernel may be given one tensor both as an input and as an output.
#pragma once

#include "ir/program.h"
#include "signature/variant.h"

namespace torch_ops::cpu {

// The last outputs would be written over those inputs, in order. That is safe if each element is
// read only before it is written, and no check can fail once one has been.
bool can_overwrite(const Program& program, const Variant& variant,
                   const std::vector<size_t>& inputs);

}  // namespace torch_ops::cpu
