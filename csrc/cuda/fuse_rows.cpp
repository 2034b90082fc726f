// A team that has reduced a row goes on to the phases that use the result. They pass values
// through the same temporaries as separate launches would, with a barrier between them, so each
// must keep to its own row of whatever the launch stores.
#include <optional>

#include "cuda/plan.h"

namespace torch_ops::cuda {
namespace {

constexpr size_t kLaunchesSearched = 4;
constexpr size_t kMostPhases = 8;

bool starts_with(const Values& indices, const Values& row) {
  return indices.size() >= row.size() && std::equal(row.begin(), row.end(), indices.begin());
}

bool stores_in(const Phase& phase, const Values& row) {
  return std::all_of(phase.stores.begin(), phase.stores.end(), [&](const PlannedStore& planned) {
    return !planned.store.is_check() && starts_with(planned.store.indices, row);
  });
}

bool is_stored(const Launch& launch, int64_t buffer) {
  return std::any_of(launch.begin(), launch.end(),
                     [=](const Phase& phase) { return phase.stores_to(buffer); });
}

bool must_follow(const Phase& phase, const Values& loads, const Launch& launch) {
  return std::any_of(loads.begin(), loads.end(),
                     [&](Value load) { return is_stored(launch, load.integer()); }) ||
         std::any_of(phase.stores.begin(), phase.stores.end(), [&](const PlannedStore& planned) {
           return is_stored(launch, planned.store.buffer);
         });
}

// `phase` with `rows` as its points, if its accesses still coalesce that way.
std::optional<Phase> over_rows(Phase phase, const Values& rows) {
  const Values columns = those(phase.points, [&](Value v) { return !contains(rows, v); });
  if (columns.size() + rows.size() != phase.points.size()) return {};
  const bool is_straight = phase.spread.empty() && phase.serial.empty();
  if (columns.empty()) {
    if (!is_straight && !phase.terms_fastest) return {};
  } else {
    if (!is_straight || columns.back() != phase.points.back()) return {};
    phase.spread = columns;
  }
  phase.points = rows;
  phase.terms_fastest = true;
  return phase;
}

bool try_to_join(Launch& launch, const Phase& phase, const Values& loads) {
  const Phase& head = launch[0];
  // The phases of a launch share one size of team, which decides the order of their terms.
  if (head.has_fixed_order() || phase.has_fixed_order()) return false;
  // Float64 totals only reach their buffer after the launch, too late for a further phase.
  const std::vector<PlannedStore>& last = launch.back().stores;
  if (std::any_of(last.begin(), last.end(), std::mem_fn(&PlannedStore::may_widen))) return false;
  const Values& row = head.stores[0].store.indices;
  const bool reduces_rows =
      head.reduces && head.terms_fastest && !row.empty() && stores_in(head, row) &&
      std::is_permutation(row.begin(), row.end(), head.points.begin(), head.points.end());
  const bool keeps_to_row = std::all_of(loads.begin(), loads.end(), [&](Value load) {
    return !is_stored(launch, load.integer()) || starts_with(load.operands(), row);
  });
  if (!reduces_rows || !keeps_to_row || !stores_in(phase, row) || launch.size() == kMostPhases) {
    return false;
  }
  std::optional<Phase> fitted = over_rows(phase, head.points);
  if (!fitted) return false;
  launch.push_back(*std::move(fitted));
  return true;
}

}  // namespace

std::vector<Launch> fuse_rows(std::vector<Phase> phases) {
  std::vector<Launch> launches;
  for (Phase& phase : phases) {
    // It may move up past the launches that it does not depend on.
    const Values loads = phase.loads();
    const auto end =
        launches.rbegin() + static_cast<ptrdiff_t>(std::min(launches.size(), kLaunchesSearched));
    const auto source = std::find_if(launches.rbegin(), end, [&](const Launch& launch) {
      return must_follow(phase, loads, launch);
    });
    if (source == end || !try_to_join(*source, phase, loads)) {
      launches.push_back({std::move(phase)});
    }
  }
  return launches;
}

}  // namespace torch_ops::cuda
