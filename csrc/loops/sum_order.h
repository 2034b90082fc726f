// The one order in which a sum that feeds a decision is added up.
#pragma once

#include "ir/value.h"

namespace torch_ops {

// The fastest fixed order that `sum` can keep. It depends on the sum alone, not on the program
// around it, so a formula and its derivatives choose alike.
Order fastest_fixed_order(Value sum);

// The sum of `term` over `variables` in `order`. A tiny loop among others becomes an inner sum, so
// that the order is the same whether it is unrolled or not.
Value ordered_sum(Value term, const Values& variables, Order order);

}  // namespace torch_ops
