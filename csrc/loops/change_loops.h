// What the passes that replace loops by other loops have in common.
#pragma once

#include "ir/program.h"

namespace torch_ops {

// Gives the store with other loops in the place of the one over the variable, or unchanged.
using LoopChange = std::function<Store(const Store&, Value variable)>;

// Applies `change` to each loop of the store, from the inside out.
Store change_loops(Store store, const LoopChange& change);
// The same for each store, and for each reduction as a store with no indices.
void change_loops(Program& program, const LoopChange& change);

// `store` with `loops` in the place of the loop over `variable`, which takes the value `point`.
Store with_loops(const Store& store, Value variable, const Values& loops, Value point);

// Whether an inner loop's bounds use the variable. A step past its end could then start a loop
// that was never meant to run, whatever the guard.
bool bounds_a_loop(const Store& store, Value variable);

// Whether the loop runs over the terms of a sum whose order is fixed.
bool is_ordered(const Store& store, Value variable);

}  // namespace torch_ops
