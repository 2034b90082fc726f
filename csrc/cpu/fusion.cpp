#include "cpu/fusion.h"

#include <algorithm>

#include "loops/long_sums.h"

namespace torch_ops {

std::optional<size_t> Accesses::axis_of(Value loop) const {
  for (size_t axis = 0; axis < indices[0].size(); ++axis) {
    const auto is_loop = [=](const Values& access) { return access[axis] == loop; };
    if (std::all_of(indices.begin(), indices.end(), is_loop)) return axis;
  }
  return std::nullopt;
}

std::map<int64_t, Accesses> accesses_of(const std::vector<Nest>& nests) {
  std::map<int64_t, Accesses> accesses;
  for (size_t position = 0; position < nests.size(); ++position) {
    const auto note = [&](int64_t buffer, const Values& indices, bool is_store) {
      Accesses& entry = accesses[buffer];
      entry.indices.push_back(indices);
      entry.nests.insert(position);
      entry.is_stored |= is_store;
    };
    for (const Store& store : nests[position].stores) {
      if (!store.is_check()) note(store.buffer, store.indices, true);
      for (const Value load : loads_of(store)) note(load.integer(), load.operands(), false);
    }
  }
  return accesses;
}

bool sums_in_registers(const Nest& nest, const Values& loops) {
  return std::all_of(nest.stores.begin(), nest.stores.end(), [&loops](const Store& store) {
    return sums_in_registers(store, loops) &&
           piling_loops(store, writing_loops(store, loops)).empty();
  });
}

}  // namespace torch_ops
