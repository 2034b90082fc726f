// What it costs a thread to take several points at once.
#pragma once

#include "loops/nest.h"

namespace torch_ops::cuda {

// More would not stay within a thread's registers.
inline constexpr int64_t kMostWork = 5 * kGpu.registers;

// Of one pass through the innermost loop, in simple instructions.
int64_t work_of(const Program& program, const Values& points, const Nest& nest,
                const Packing& packing = {});

struct Jam {
  Statement launch;
  double work_per_point;
};

// For a launch of one phase. It is unchanged if no choice pays.
Jam best_jam(const Tree& tree, const Statement& launch);

}  // namespace torch_ops::cuda
