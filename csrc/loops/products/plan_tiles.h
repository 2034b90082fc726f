// Finds the stores that must run together if some buffers are to hold only a tile.
#pragma once

#include <optional>
#include <set>

#include "ir/program.h"

namespace torch_ops {

// One loop over tiles.
struct Tiling {
  std::map<int64_t, size_t> axes;  // of the buffers that its stores pass to each other
  std::map<size_t, Value> loops;   // the one that is cut, for each of those stores by position
};

// A loop within `scope` that holds a tile of `seed` along `axis`, and of as many of `wanted` as can
// go with it. None if some store needs other rows than its own.
std::optional<Tiling> plan_tiles(const Program& program, int64_t scope, int64_t seed, size_t axis,
                                 const std::set<int64_t>& wanted);

}  // namespace torch_ops
