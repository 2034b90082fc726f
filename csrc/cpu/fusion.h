// What fusing by rows and by columns have in common.
#pragma once

#include "cpu/plan.h"

namespace torch_ops {

// Keeps the work of fusing, and the size of the compiler's functions, in bounds.
inline constexpr size_t kMostFusedNests = 16;

// How some nests index one buffer.
struct Accesses {
  std::vector<Values> indices;
  std::set<size_t> nests;  // their positions
  bool is_stored = false;

  // The axis that every access indexes by `loop` itself.
  std::optional<size_t> axis_of(Value loop) const;
};

std::map<int64_t, Accesses> accesses_of(const std::vector<Nest>& nests);

// Whether no sum of the nest builds up in memory over `loops`, where it could not be kept accurate.
bool sums_in_registers(const Nest& nest, const Values& loops);

}  // namespace torch_ops
