#include <algorithm>

#include "cpu/fusion.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// Loops that own what is stored go first, so that threads do not collide, then those that most
// accesses share, so that the rest are repeated while they are in the cache.
void sort_rows(Region& region) {
  Nest& nest = region.nests[0];
  const Values nodes = topological(body_of(nest.stores));
  const auto rank = [&](Value row) {
    const auto stores =
        std::count_if(nest.stores.begin(), nest.stores.end(),
                      [=](const Store& store) { return any_uses(store.indices, row); });
    const auto loads = std::count_if(nodes.begin(), nodes.end(), [&](Value node) {
      return node.kind() == Kind::Load && node.uses(row) && node.uses(nest.vector);
    });
    return std::pair(stores, loads);
  };
  // A load with a new element at every point is read in the order that it lies in.
  const bool streams = std::any_of(nodes.begin(), nodes.end(), [&](Value node) {
    return node.kind() == Kind::Load &&
           node.free_variables().size() == nest.stores[0].domain.size();
  });
  if (streams) return;
  std::stable_sort(region.rows.begin(), region.rows.end(),
                   [&](Value a, Value b) { return rank(a) > rank(b); });
}

void keep_one_row(Program& program, Region& region, const std::map<int64_t, int>& users) {
  std::map<int64_t, std::set<size_t>> dropped_axes;
  for (const auto& [buffer, accesses] : accesses_of(region.nests)) {
    if (program.buffers[buffer].role != Role::Temporary || users.at(buffer) > 1 ||
        !accesses.is_stored) {
      continue;
    }
    const size_t last_axis = accesses.indices[0].size() - 1;
    if (region.is_split && accesses.axis_of(region.nests[0].vector) != last_axis) continue;
    for (const Value row : region.rows) {
      if (const auto axis = accesses.axis_of(row)) dropped_axes[buffer].insert(*axis);
    }
    region.scratch.insert(buffer);
  }
  const auto shrunk = [&dropped_axes](int64_t buffer, const Values& values) {
    const auto entry = dropped_axes.find(buffer);
    Values kept;
    for (size_t axis = 0; axis < values.size(); ++axis) {
      if (entry == dropped_axes.end() || entry->second.count(axis) == 0)
        kept.push_back(values[axis]);
    }
    return kept;
  };
  Rewriter rewriter(*program.graph, [&](Value old, const Values& indices) {
    if (old.kind() != Kind::Load) return Value();
    const int64_t buffer = old.integer();
    Value load = program.load(buffer, shrunk(buffer, indices));
    // A row past the end of the buffer has scratch like any other, but must still read as zero.
    for (const size_t axis : dropped_axes[buffer]) {
      load = select(in_range(indices[axis], program.buffers[buffer].shape[axis]), load,
                    program.graph->zero(load.type()));
    }
    return load;
  });
  for (Nest& nest : region.nests) {
    nest.rewrite(rewriter);
    for (Store& store : nest.stores) store.indices = shrunk(store.buffer, store.indices);
  }
  for (const int64_t buffer : region.scratch) {
    program.buffers[buffer].shape = shrunk(buffer, program.buffers[buffer].shape);
  }
}

}  // namespace

void make_tasks(Plan& plan) {
  std::vector<Region>& regions = plan.regions;
  std::map<int64_t, int> users;  // how many regions touch each buffer
  for (const Region& region : regions) {
    for (const auto& entry : accesses_of(region.nests)) ++users[entry.first];
  }
  for (Region& region : regions) {
    const auto row_count = static_cast<ptrdiff_t>(region.rows.size());
    for (Nest& nest : region.nests)
      nest.outer.erase(nest.outer.begin(), nest.outer.begin() + row_count);
    const Nest& first = region.nests[0];
    if (region.nests.size() > 1) {
      keep_one_row(plan.program, region, users);
    } else if (first.vector) {
      region.is_split =
          first.outer.empty() && is_axis(first.vector) && !first.is_ordered(first.vector);
      sort_rows(region);
    }
  }
}

}  // namespace torch_ops
