// The passes that turn recurrences into loops of steps, and decide what those keep in memory.
#pragma once

#include "ir/program.h"
#include "loops/target.h"
#include "signature/variant.h"

namespace torch_ops {

// On a GPU, cuts a linear recurrence with no axis but its steps into blocks that run at once.
void cut_linear_rows(Program& program, const Target& target);

// Makes a loop of each circle of stores, and of the stores that can run in step with it. Buffers
// then hold one step, or a ring of a few. A loop that needs an earlier one's steps computes them
// again from checkpoints.
void form_loops(Program& program);

// Makes the batch the innermost axis of a history that would otherwise end in its steps.
void put_steps_outermost(Program& program);

// Stores straight into a ring instead of into a temporary that is copied there.
void store_into_rings(Program& program);

// Keeps the float32 sums over steps in float64.
void widen_totals(Program& program, const Variant& variant);

// A line for each recurrence, which says how many of its steps are kept.
std::string describe_memory(const Program& program);

}  // namespace torch_ops
