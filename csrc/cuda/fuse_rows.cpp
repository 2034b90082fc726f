// A team that has reduced a row goes on to the phases that use the result. They pass values
// through the same temporaries as separate launches would, with a barrier between them, so each
// must keep to its own row of whatever the launch writes.
#include <algorithm>

#include "cuda/passes.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops::cuda {
namespace {

constexpr size_t kLaunchesSearched = 4;
constexpr size_t kMostPhases = 8;

bool must_follow(const Statement& next, const Statement& launch) {
  const auto theirs = footprints_of(nests_in(launch.body));
  const auto own = footprints_of(nests_in(next.body));
  return std::any_of(own.begin(), own.end(), [&theirs](const auto& entry) {
    const auto other = theirs.find(entry.first);
    return other != theirs.end() && other->second.is_written;
  });
}

// The phase of `next` for a team that has `rows` as its points, if its accesses still coalesce.
std::optional<Nest> over_rows(const Statement& next, const Values& rows) {
  Nest nest(next.body[0]);
  const Values& points = next.variables;
  const Values columns = those(points, [&](Value v) { return !contains(rows, v); });
  if (columns.size() + rows.size() != points.size()) return {};
  const bool is_straight = nest.loops().empty();
  if (columns.empty()) {
    return is_straight || next.as<Tasks>()->lanes_are_adjacent ? std::optional(nest) : std::nullopt;
  }
  if (!is_straight || columns.back() != points.back()) return {};
  nest.lanes = columns;
  return nest;
}

bool try_to_join(Statement& launch, const Statement& next) {
  if (launch.scope != next.scope || runs_steps(launch) || runs_steps(next)) return false;
  if (launch.as<MatrixProduct>() || next.as<MatrixProduct>()) return false;
  Tasks& tasks = *launch.as<Tasks>();
  std::vector<Nest> nests = nests_in(launch.body);
  const Values& rows = launch.variables;
  const std::optional<Nest> fitted = over_rows(next, rows);
  if (!fitted || fitted->is_check() || rows.empty() || !reduces(nests[0]) ||
      !tasks.lanes_are_adjacent || nests.size() == kMostPhases) {
    return false;
  }
  // The phases of a launch share one size of team, which decides the order of their terms.
  if (nests[0].has_fixed_order() || fitted->has_fixed_order()) return false;
  // Float64 totals only reach their buffer after the launch, too late for a further phase.
  if (!tasks.shares.empty()) return false;
  nests.push_back(*fitted);
  for (const auto& entry : footprints_of(nests)) {
    const Footprint& buffer = entry.second;
    // Only leading axes are likely to have points enough for every multiprocessor.
    const auto leads = [&](Value row) {
      return buffer.axis_of(row).value_or(SIZE_MAX) < rows.size();
    };
    if (buffer.is_written && !std::all_of(rows.begin(), rows.end(), leads)) return false;
  }
  launch.body.push_back(fitted->phase());
  tasks.shares = next.as<Tasks>()->shares;
  return true;
}

}  // namespace

void fuse_rows(Tree& tree) {
  Block launches;
  for (Statement& next : tree.body) {
    // It may move up past the launches that it does not depend on.
    const auto end =
        launches.rbegin() + static_cast<ptrdiff_t>(std::min(launches.size(), kLaunchesSearched));
    const auto source = std::find_if(launches.rbegin(), end, [&](const Statement& launch) {
      return launch.scope != next.scope || runs_steps(launch) || launch.as<MatrixProduct>() ||
             must_follow(next, launch);
    });
    if (source == end || !try_to_join(*source, next)) launches.push_back(std::move(next));
  }
  tree.body = std::move(launches);
}

}  // namespace torch_ops::cuda
