#include <algorithm>

#include "cpu/fusion.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// The outer loops that threads may divide.
Values divisible_loops(const Nest& nest) {
  const auto is_divisible = [&nest](Value loop) { return is_axis(loop) && !nest.is_ordered(loop); };
  return {nest.outer.begin(), std::find_if_not(nest.outer.begin(), nest.outer.end(), is_divisible)};
}

// The rows that `nests` can share: none reads or writes what another does in a different row.
Values shared_rows(const Plan& plan, const std::vector<Nest>& nests, Values rows) {
  const Values outer = divisible_loops(nests.back());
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
    loops.erase(loops.begin(), loops.begin() + static_cast<ptrdiff_t>(rows.size()));
    return !nest.is_check() && !(is_only_batch && loops.size() > 1) &&
           sums_in_registers(nest, loops);
  });
  return is_related && all_fit ? rows : Values();
}

bool try_to_fuse(const Plan& plan, Region& region, Nest nest) {
  if (region.rows.empty() || region.nests.size() == kMostFusedNests) return false;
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

}  // namespace

void fuse_rows(Plan& plan, std::vector<Nest> nests) {
  std::vector<Region>& regions = plan.regions;
  for (Nest& nest : nests) {
    if (!regions.empty() && try_to_fuse(plan, regions.back(), nest)) continue;
    regions.emplace_back().rows = divisible_loops(nest);
    regions.back().nests.push_back(std::move(nest));
  }
}

}  // namespace torch_ops
