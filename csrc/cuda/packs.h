// Which accesses of a thread lie side by side, so that one instruction can make them all.
#pragma once

#include "loops/tree.h"

namespace torch_ops::cuda {

// An index as a sum of what varies within a call, of what does not, and of a number.
struct IndexParts {
  Value varying;
  Value uniform;
  int64_t number;

  explicit IndexParts(Value index);
};

// Whether each term of the integer has a factor of `width`.
bool is_multiple(Value integer, int64_t width);

struct PlaceInPack {
  Value first;  // the load of the pack's first element, which is in range if any of them is
  int64_t lane;
};

std::optional<PlaceInPack> place_in_pack(const Program& program, const Packing& packing,
                                         int64_t buffer, const Values& indices);

// Those of the loads that share a pack with another.
std::unordered_map<Value, PlaceInPack> packed_loads(const Program& program, const Packing& packing,
                                                    const Values& loads);

// For each write of `leaves` that helps to fill a pack, all the writes that do, by lane.
using PackedWrites = std::map<const Write*, std::vector<const Write*>>;
PackedWrites packed_writes(const Program& program, const Packing& packing, const Block& leaves);

}  // namespace torch_ops::cuda
