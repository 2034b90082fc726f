#include <algorithm>

#include "compiler/cpu/plan.h"
#include "compiler/ir/affine.h"
#include "compiler/schedule/access.h"

namespace torch_ops {
namespace {

// Keeps the work of fusing, and the size of the compiler's functions, in bounds.
constexpr size_t kMostNests = 16;

struct Accesses {
  std::vector<Values> indices;
  std::set<size_t> nests;
  bool is_stored = false;

  // The axis that every access indexes by `row` itself.
  std::optional<size_t> axis_of(Value row) const {
    for (size_t axis = 0; axis < indices[0].size(); ++axis) {
      const auto is_row = [=](const Values& access) { return access[axis] == row; };
      if (std::all_of(indices.begin(), indices.end(), is_row)) return axis;
    }
    return std::nullopt;
  }
};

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

Values leading_axes(const Values& loops) {
  return {loops.begin(), std::find_if_not(loops.begin(), loops.end(), is_axis)};
}

void drop_leading(Values& loops, size_t count) {
  loops.erase(loops.begin(), loops.begin() + static_cast<ptrdiff_t>(count));
}

// The rows that `nests` can share: none reads or writes what another does in a different row.
Values shared_rows(const Plan& plan, const std::vector<Nest>& nests, Values rows) {
  const Values& outer = nests.back().outer;
  rows.erase(std::mismatch(rows.begin(), rows.end(), outer.begin(), outer.end()).first, rows.end());
  bool is_related = false;
  for (const auto& entry : accesses_of(nests)) {
    const Accesses& buffer = entry.second;
    if (buffer.nests.size() < 2) continue;
    is_related |= buffer.nests.count(nests.size() - 1) != 0;
    if (!buffer.is_stored) continue;
    rows.erase(
        std::find_if_not(rows.begin(), rows.end(), [&](Value row) { return buffer.axis_of(row); }),
        rows.end());
  }
  // A batch may have one element, so it alone must not be all that divides a large nest.
  const bool is_only_batch = std::all_of(rows.begin(), rows.end(), [&plan](Value row) {
    return is_batch_variable(plan.program, plan.variant, row);
  });
  const bool all_fit = std::all_of(nests.begin(), nests.end(), [&](const Nest& nest) {
    Values loops = nest.loops();
    drop_leading(loops, rows.size());
    return !nest.is_check() && !(is_only_batch && loops.size() > 1) &&
           std::all_of(nest.stores.begin(), nest.stores.end(),
                       [&loops](const Store& store) { return sums_in_registers(store, loops); });
  });
  return is_related && all_fit ? rows : Values();
}

bool try_to_fuse(const Plan& plan, Region& region, Nest nest) {
  if (region.rows.empty() || region.nests.size() == kMostNests) return false;
  const bool is_once_per_row = nest.stores[0].domain == region.rows;
  if (is_once_per_row) {
    nest.outer = region.rows;
    nest.vector = {};
    nest.inner.clear();
  }
  std::vector<Nest> nests = region.nests;
  nests.push_back(std::move(nest));
  const Values rows = shared_rows(plan, nests, region.rows);
  // Only work that is done once per row may be scalar.
  const bool adds_scalar_loop =
      rows != region.rows &&
      std::any_of(nests.begin(), nests.end(), [](const Nest& n) { return !n.vector; });
  if (rows.empty() || adds_scalar_loop) return false;
  region.rows = rows;
  region.nests = std::move(nests);
  return true;
}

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
    return old.kind() == Kind::Load ? program.load(old.integer(), shrunk(old.integer(), indices))
                                    : Value();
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

void fuse_rows(Plan& plan, std::vector<Nest> nests) {
  std::vector<Region>& regions = plan.regions;
  for (Nest& nest : nests) {
    if (!regions.empty() && try_to_fuse(plan, regions.back(), nest)) continue;
    regions.emplace_back().rows = leading_axes(nest.outer);
    regions.back().nests.push_back(std::move(nest));
  }

  std::map<int64_t, int> users;  // how many regions touch each buffer
  for (const Region& region : regions) {
    for (const auto& entry : accesses_of(region.nests)) ++users[entry.first];
  }
  for (Region& region : regions) {
    for (Nest& nest : region.nests) drop_leading(nest.outer, region.rows.size());
    const Nest& first = region.nests[0];
    if (region.nests.size() > 1) {
      keep_one_row(plan.program, region, users);
    } else if (first.vector) {
      region.is_split = first.outer.empty() && is_axis(first.vector);
      sort_rows(region);
    }
  }
}

}  // namespace torch_ops
