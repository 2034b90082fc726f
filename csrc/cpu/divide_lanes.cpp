#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

// Loops that own what is stored go first, so that threads do not collide, then those that most
// accesses share, so that the rest are repeated while they are in the cache.
void sort_rows(Values& rows, const Nest& nest) {
  const Values loads = loads_in(nest.leaves);
  const std::vector<const Write*> writes = nest.writes();
  const auto rank = [&](Value row) {
    const auto owned = std::count_if(writes.begin(), writes.end(), [=](const Write* write) {
      return any_uses(write->indices, row);
    });
    const auto moves = [&](Value load) { return load.uses(row) && load.uses(nest.vector()); };
    return std::pair(owned, std::count_if(loads.begin(), loads.end(), moves));
  };
  // A load with a new element at every point is read in the order that it lies in.
  const bool streams = std::any_of(loads.begin(), loads.end(), [&](Value load) {
    return load.free_variables().size() == rows.size() + nest.loops().size();
  });
  if (streams) return;
  std::stable_sort(rows.begin(), rows.end(), [&](Value a, Value b) { return rank(a) > rank(b); });
}

}  // namespace

void divide_lanes(Tree& tree) {
  edit_tasks(tree, [](Statement& tasks, std::vector<Nest>& nests) {
    const Nest& nest = nests[0];
    const Value vector = nest.vector();
    if (nests.size() > 1 || !vector || runs_steps(tasks)) return;
    if (nest.outer.empty() && is_axis(vector) && !nest.is_ordered(vector)) {
      tasks.as<Tasks>()->tiled = vector;
    }
    sort_rows(tasks.variables, nest);
  });
}

}  // namespace torch_ops::cpu
