// Writes the loops and stores of one launch.
#pragma once

#include "compiler/cuda/function_writer.h"
#include "compiler/cuda/plan.h"

namespace torch_ops::cuda {

// The body of a kernel with the parameters `points`, `terms` if has_term_box, and `tiling` if the
// launch spreads any loop.
void write_kernel(const Program& program, const Launch& launch, FunctionWriter& code);

// Defines `at_point`, which raises the launch's faults at one of `points`, given its number.
void write_host_check(const Program& program, const Launch& launch, FunctionWriter& code);

bool has_term_box(const Launch& launch);

}  // namespace torch_ops::cuda
