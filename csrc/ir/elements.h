// Tells a tensor's element, which is exact in the tensor's dtype, from a value computed from it.
// The two compare differently with a number: see loops/round_compared_numbers.h.
#pragma once

#include "ir/value.h"

namespace torch_ops {

// The operands that a Real `value` chooses among, negates or rounds to a whole number. Whatever
// dtype holds them all holds `value` too. Empty for any other value.
Values exact_operands(Value value);

// `.float()` of a Real: the same number, which no longer counts as an element.
Value widened(Value value);
bool is_widened(Value value);  // then `value[0]` is the element

}  // namespace torch_ops
