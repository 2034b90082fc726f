// Rewrites that `normalize` makes before anything is derived, so that derivatives gain from them
// too. Each needs total values, and none runs under Format::One.
#pragma once

#include <set>

#include "ir/program.h"

namespace torch_ops {

// Each load that raises instead of leaving its buffer, with the condition under which it does.
using CheckedLoads = std::set<std::pair<Value, Value>>;

// Wraps in Shift each extreme that provably cancels, as the maximum in a softmax does.
void mark_shifts(Program& program, const CheckedLoads& checked);

// Makes a store for each step of an output's loop that only chooses among cases, as k does in
// y[i, k] = where(k == 0, a, where(k == 1, b, c)).
void split_cases(Program& program);

// Stages a reduction that depends on the loops around it only through a key, such as `i // 128`,
// `i + a`, or a variable whose range varies. It is then computed once for each value of the key.
void share_reductions(Program& program);

}  // namespace torch_ops
