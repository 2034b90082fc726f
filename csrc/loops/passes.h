// Running a list of passes over a loop tree, and the passes that the CPU and CUDA share.
#pragma once

#include <string_view>

#include "loops/tree.h"

namespace torch_ops {

struct Pass {
  std::string_view name;
  std::function<void(Tree&)> run;
};

using Observer = std::function<void(std::string_view pass, const Tree& after)>;

// Runs the passes of `lower.h` on a copy of the program, then `passes`. The result is validated.
// With an observer, or TORCH_OPS_PRINT_PASSES to print them, so is each tree on the way.
Tree schedule(const Program& program, const Variant& variant, const Target& target,
              const std::vector<Pass>& passes, const Observer& observe);

// Moves the stores, but for those of tables, into phases. The stores of a phase have one domain and
// load nothing that they store, and checks share one only with checks.
void group_stores(Tree& tree);

// Marks the writes that between them are the first to reach each element of their buffer, and fills
// the other buffers.
void initialize(Tree& tree);

// Allocates each temporary just before its first use, in the memory of a finished one if it can.
void place_buffers(Tree& tree);

// Keeps a total in registers over the trailing loops that a write's indices ignore. No write is
// First afterwards: those have become assignments.
void sum_in_registers(Tree& tree);

// Whether that pass keeps the write, which is in that phase, in a total.
bool gets_total(const Tree& tree, const Statement& tasks, const Statement& phase,
                const Write& write);

// A total of `combine` over the points of `loops`.
Total new_total(Tree& tree, Combine combine, Type type, Order order, const Values& loops);

}  // namespace torch_ops
