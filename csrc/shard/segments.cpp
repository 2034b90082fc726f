#include "shard/segments.h"

#include <algorithm>
#include <utility>

#include "ir/cycles.h"
#include "shard/segment_writer.h"

namespace torch_ops::shard {
namespace {

size_t add_partition(Segments& whole, int direction, Value extent) {
  const size_t position = partition_of(whole, direction, extent);
  if (position == whole.partitions.size()) {
    whole.partitions.push_back({direction, extent, whole.size_count++, whole.size_count++});
  }
  return position;
}

void find_axes(Segments& whole) {
  const Program& program = whole.division.program();
  for (int64_t buffer = 0; buffer < static_cast<int64_t>(program.buffers.size()); ++buffer) {
    std::vector<DividedAxis>& axes = whole.axes[buffer];
    const std::vector<int>& directions = whole.division.directions(buffer);
    for (size_t axis = 0; axis < directions.size(); ++axis) {
      if (directions[axis] == kWhole) continue;
      axes.push_back({axis,
                      add_partition(whole, directions[axis], program.buffers[buffer].shape[axis]),
                      whole.size_count++, whole.size_count++});
    }
  }
}

void find_needs(Segments& whole) {
  for (const Store& store : whole.division.program().stores) {
    for (const Value load : loads_of(store)) {
      for (DividedAxis& divided : whole.axes.at(load.integer())) {
        const Reach reach = whole.division.reach(load.integer(), load.operands(), divided.axis);
        const int direction = whole.partitions[divided.partition].direction;
        const size_t partition = add_partition(whole, direction, reach.variable[1]);
        if (partition == divided.partition && reach.plain == reach.variable) continue;
        divided.needs.push_back(
            {partition, reach.lowest, reach.highest, reach.wraps, reach.mirrors});
      }
    }
  }
}

// The temporaries that ranks must exchange or merge before they are read.
std::set<int64_t> find_cuts(const Segments& whole) {
  const Program& program = whole.division.program();
  const std::set<int64_t> cyclic = cyclic_buffers(program);
  std::set<int64_t> cuts;
  for (const Store& store : program.stores) {
    if (store.is_check()) continue;
    const std::vector<DividedAxis>& axes = whole.axes.at(store.buffer);
    const auto has_halo = [](const DividedAxis& axis) { return !axis.needs.empty(); };
    if (whole.division.totals().count(store.buffer) == 0 &&
        std::none_of(axes.begin(), axes.end(), has_halo)) {
      continue;
    }
    if (cyclic.count(store.buffer) != 0) {
      throw Refusal(
          "a scan or recurrence cannot run along a sharded axis, nor read or sum across one in "
          "its steps: call a formula for each step");
    }
    cuts.insert(store.buffer);
  }
  return cuts;
}

// For each buffer, and for the checks, the first segment that can compute it.
std::map<int64_t, size_t> find_depths(const Program& program, const std::set<int64_t>& cuts) {
  std::map<int64_t, size_t> depths;
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const Store& store : program.stores) {
      size_t& own = depths[store.buffer];
      for (const Value load : loads_of(store)) {
        const size_t depth = depths[load.integer()] + cuts.count(load.integer());
        has_changed |= depth > own;
        own = std::max(own, depth);
      }
    }
  }
  return depths;
}

}  // namespace

Segments cut_into_segments(const Program& program, const std::vector<std::vector<int>>& inputs) {
  const Values nodes = topological(program.roots());
  if (std::any_of(nodes.begin(), nodes.end(), [](Value node) { return node.is(Prim::Pullback); })) {
    throw Refusal("it calls a function with a backward of its own, whose halos are not known");
  }
  Segments whole{Division(program, inputs)};
  const Program& divided = whole.division.program();
  whole.size_count = static_cast<int64_t>(divided.sizes.size());
  find_axes(whole);
  find_needs(whole);
  const std::set<int64_t> cuts = find_cuts(whole);
  const std::map<int64_t, size_t> depths = find_depths(divided, cuts);

  const std::vector<int64_t> sources = divided.buffers_with(Role::Input);
  std::set<int64_t> given(sources.begin(), sources.end());
  for (size_t depth = 0;; ++depth) {
    std::vector<int64_t> outputs;
    std::copy_if(cuts.begin(), cuts.end(), std::back_inserter(outputs),
                 [&](int64_t cut) { return depths.at(cut) == depth; });
    if (outputs.empty()) break;
    whole.segments.push_back(write_segment(whole, given, outputs, false));
    given.insert(outputs.begin(), outputs.end());
  }
  whole.segments.push_back(write_segment(whole, given, divided.buffers_with(Role::Output), true));
  return whole;
}

}  // namespace torch_ops::shard
