// A signature as the IR sees it.
#pragma once

#include "ir/program.h"
#include "signature/signature.h"

namespace torch_ops {

// The sizes, attributes and tensors of a formula, and no store. Without shapes it has no output.
// Throws FormulaTypeError for a parameter that only a hand-written kernel can take.
Program declare(const Signature& signature);

}  // namespace torch_ops
