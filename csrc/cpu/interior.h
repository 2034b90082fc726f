// Finds the part of a vector loop that needs no boundary logic.
#pragma once

#include "ir/traverse.h"

namespace torch_ops {

// 0 <= base + slope * the vector variable < size
struct Requirement {
  Value base;
  int64_t slope;
  Value size;
};

struct Interior {
  std::vector<Requirement> requirements;  // of the variables outside the vector loop only
  Values values;                          // the given ones, where the requirements hold
  // The nodes of `values` that may read out of range unless they do.
  std::unordered_set<Value> unguarded;
};

// Assumes that every index of `values` that is affine in `vector`, and in the loops inside it, is
// in range. `outside` are the variables of the loops around it.
Interior find_interior(const Values& values, Value vector, const Values& outside);

}  // namespace torch_ops
