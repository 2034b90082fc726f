#include "loops/footprint.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// a - b, if that is a modest constant.
std::optional<int64_t> constant_gap(Value a, Value b) {
  const Value gap = a - b;
  return gap.is_constant() && is_modest(gap.integer()) ? std::optional(gap.integer())
                                                       : std::nullopt;
}

}  // namespace

std::optional<Interval> interval_of(Value index, const ValueTest& is_fixed) {
  Graph& graph = index.graph();
  // Bounds from data could make an index wrap between its extremes.
  const auto is_plain = [&](Value bound) { return is_fixed(bound) && !bound.node().has_load; };
  const Affine sum(index);
  Affine lowest;
  lowest.constant = sum.constant;
  Affine highest = lowest;
  for (const auto& [term, coefficient] : sum.terms) {
    Interval own = {term, term};
    if (!is_fixed(term)) {
      if (term.kind() != Kind::Variable || !is_modest(coefficient) || !is_plain(term[0]) ||
          !is_plain(unguarded_end(term))) {
        return std::nullopt;
      }
      own = {term[0], unguarded_end(term) - graph.integer(1)};
    }
    lowest.add(coefficient > 0 ? own.lowest : own.highest, coefficient);
    highest.add(coefficient > 0 ? own.highest : own.lowest, coefficient);
  }
  return Interval{lowest.value(graph), highest.value(graph)};
}

std::optional<Interval> Footprint::along(size_t axis, const ValueTest& is_fixed) const {
  std::optional<Interval> all;
  for (const Values& access : indices) {
    const std::optional<Interval> own = interval_of(access[axis], is_fixed);
    if (!own) return std::nullopt;
    if (!all) all = own;
    const std::optional<int64_t> below = constant_gap(all->lowest, own->lowest);
    const std::optional<int64_t> above = constant_gap(own->highest, all->highest);
    if (!below || !above) return std::nullopt;
    all = {*below > 0 ? own->lowest : all->lowest, *above > 0 ? own->highest : all->highest};
  }
  return all;
}

std::optional<size_t> Footprint::axis_of(Value loop) const {
  for (size_t axis = 0; axis < indices[0].size(); ++axis) {
    const auto is_loop = [=](const Values& access) { return access[axis] == loop; };
    if (std::all_of(indices.begin(), indices.end(), is_loop)) return axis;
  }
  return std::nullopt;
}

// Along an axis where one step reaches `width` elements and the next starts `step` further on.
std::optional<int64_t> Footprint::distance(Value loop, Values fixed) const {
  fixed.push_back(loop);
  const auto is_fixed = [&](Value value) {
    const Values& used = value.free_variables();
    // A task may run several steps, but never several tiles.
    return contains(fixed, value) || is_of_tile(value) ||
           (!value.node().has_step &&
            std::all_of(used.begin(), used.end(), [&](Value v) { return contains(fixed, v); }));
  };
  std::optional<int64_t> least;
  for (size_t axis = 0; axis < indices[0].size(); ++axis) {
    const std::optional<Interval> reach = along(axis, is_fixed);
    if (!reach) continue;
    const int64_t step = slope(reach->lowest, loop).value_or(0);
    const std::optional<int64_t> width = constant_gap(reach->highest, reach->lowest);
    if (step == 0 || !is_modest(step) || !width) continue;
    least = std::min(least.value_or(INT64_MAX), std::max<int64_t>(*width, 0) / std::abs(step));
  }
  return least;
}

Values Footprint::carrying(Values loops, Values fixed) const {
  for (auto loop = loops.begin(); loop != loops.end();) {
    if (distance(*loop, fixed) != 0) {
      ++loop;
      continue;
    }
    fixed.push_back(*loop);
    loops.erase(loop);
    loop = loops.begin();
  }
  return loops;
}

std::map<int64_t, Footprint> footprints_of(const std::vector<Nest>& nests) {
  std::map<int64_t, Footprint> footprints;
  for (size_t position = 0; position < nests.size(); ++position) {
    const auto note = [&](int64_t buffer, const Values& indices, bool is_write) {
      Footprint& footprint = footprints[buffer];
      footprint.indices.push_back(indices);
      footprint.nests.insert(position);
      footprint.is_written |= is_write;
    };
    const Nest& nest = nests[position];
    for (const Write* write : nest.writes()) note(write->buffer, write->indices, true);
    for (const Value load : loads_in({nest.phase()})) note(load.integer(), load.operands(), false);
  }
  return footprints;
}

Values carrying_loops(const Values& indices, const Values& loops) {
  Values fixed;
  for (const Value index : indices) {
    fixed =
        joined(fixed, those(index.free_variables(), [&](Value v) { return !contains(loops, v); }));
  }
  return Footprint{{indices}}.carrying(loops, fixed);
}

}  // namespace torch_ops
