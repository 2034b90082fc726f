// Writes the loops and writes of one launch.
#pragma once

#include "cuda/function_writer.h"

namespace torch_ops::cuda {

// The variables that a team shares out in a phase.
Values lanes_of(const Statement& phase);

// Whether teams of threads take its points as in detail/cuda/tiles.h, and not single threads or
// whole blocks.
inline bool uses_tiles(const Statement& launch) {
  return !lanes_of(launch.body[0]).empty() && launch.as<Tasks>()->longest_row == 0;
}

// Whether the host knows the bounds of a phase's lanes.
bool has_term_box(const Statement& phase);

// A kernel's parameter for the buffer's float64 totals, which is null if it needs none.
inline std::string wide_name(const std::string& buffer) { return buffer + "wide"; }

// The body of a kernel with the parameter `points`. If it uses tiles it also has `tiling`, and
// `terms0`, `terms1` and so on for the phases that have a term box.
void write_launch(const Statement& launch, FunctionWriter& code);

}  // namespace torch_ops::cuda
