// The local rewrites that `apply` tries. Each gives the same bits as the expression it replaces.
#pragma once

#include "ir/value.h"

namespace torch_ops {

// A simpler value equal to `prim(operands)`, or null. The operands' types are already checked.
Value simplify(Prim prim, const Values& operands);

}  // namespace torch_ops
