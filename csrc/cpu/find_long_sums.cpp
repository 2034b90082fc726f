#include <algorithm>

#include "cpu/plan.h"
#include "loops/long_sums.h"

namespace torch_ops {

// Nests that have one are never fused, so each such buffer is complete only after its region.
void find_long_sums(Plan& plan) {
  if (plan.variant.compute != TORCH_OPS_FLOAT32) return;
  for (Region& region : plan.regions) {
    if (region.nests.size() > 1) continue;
    const Nest& nest = region.nests[0];
    for (const Store& store : nest.stores) {
      const Values piling = piling_loops(store, writing_loops(store, nest.loops()));
      // A task has only a short block of a split loop whose lanes may meet.
      const auto is_long = [&](Value loop) { return !region.is_split || loop != nest.vector; };
      if (std::any_of(piling.begin(), piling.end(), is_long)) region.long_sums.insert(store.buffer);
    }
  }
}

}  // namespace torch_ops
