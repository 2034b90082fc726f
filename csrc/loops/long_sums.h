// Finds the sums that build up in memory, where float32 alone would lose their later terms.
#pragma once

#include "loops/tree.h"

namespace torch_ops {

// A float32 sum of this many terms is accurate enough.
inline constexpr int64_t kTermsPerRun = 256;

// Whether a boundary folds `index` only near the ends of a loop over its axis. `i % m` with a small
// `m` folds nearly everywhere.
bool folds_only_at_edges(Value index);

// Those of `loops` over which the store may add many terms to one element.
Values piling_loops(const Store& store, const Values& loops);

// About how long each of `loops` is, which come in the order of their bounds.
Values guessed_extents(const Program& program, const Values& loops);

// About how many points they have; a generous number where data decide.
Estimate point_count(const Program& program, const Values& loops);

}  // namespace torch_ops
