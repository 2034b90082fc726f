// Writes the loops and stores of one launch.
#pragma once

#include "cuda/function_writer.h"
#include "cuda/plan.h"

namespace torch_ops::cuda {

// Whether teams of threads take its points, rather than single threads.
bool uses_teams(const Launch& launch);

// The body of a kernel with the parameter `points`. If it uses teams it also has `tiling`, and
// `terms0`, `terms1` and so on for the phases that have a term box.
void write_kernel(const Program& program, const Launch& launch, FunctionWriter& code);

// Defines `at_point`, which raises the phase's faults at one of `points`, given its number.
void write_host_check(const Program& program, const Phase& phase, FunctionWriter& code);

}  // namespace torch_ops::cuda
