// Where two tensors are joined, as by `cat`, one is read below the seam and the other above it. No
// interior could have both in range, so each side gets its own.
#pragma once

#include <optional>

#include "ir/program.h"

namespace torch_ops::cpu {

struct Seam {
  Value loop;
  Value place;  // the first point above it
};

// One that lies well inside one of `loops`.
std::optional<Seam> seam_in(const Values& values, const Values& loops);

// The values on one side of it.
Values beside(Values values, const Seam& seam, bool is_below);

}  // namespace torch_ops::cpu
