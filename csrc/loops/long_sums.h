// Finds the sums that build up in memory, where float32 alone would lose their later terms.
#pragma once

#include <string>

#include "ir/program.h"

namespace torch_ops {

// The variables of `unknown` that `indices` do not determine. With none left, no two of their
// points reach the same element.
Values undetermined(const Values& indices, Values unknown);

// Whether a boundary folds `index` only near the ends of a loop over its axis. `i % m` with a small
// `m` folds nearly everywhere.
bool folds_only_at_edges(Value index);

// Those of `loops` over which the store may add many terms to one element.
Values piling_loops(const Store& store, const Values& loops);

// An expression for about how many points `loops` have, which come in the order of their bounds.
// `spell` writes a value of sizes and attributes.
std::string spell_point_count(const Program& program, const Values& loops,
                              const std::function<std::string(Value)>& spell);

}  // namespace torch_ops
