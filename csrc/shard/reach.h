// How an index reads an axis that is divided among ranks.
#pragma once

#include <optional>

#include "ir/value.h"

namespace torch_ops::shard {

// The index of an access, taken apart into a plain one and what a boundary makes of that.
struct Reach {
  Value plain;     // what is read, if it is in range
  Value position;  // what is read in any case, on an axis that repeats without end
  Value exists;    // false where the read gives zero
  bool wraps = false;
  bool mirrors = false;  // or repeats the edge

  // The loop that runs along the axis. `plain` lies from `lowest` to `highest` beyond it.
  Value variable = {};
  Value lowest = {};
  Value highest = {};
};

// None unless the index is a loop's variable plus an offset that the axis's length does not bound.
std::optional<Reach> reach_of(Value index, Value extent);

}  // namespace torch_ops::shard
