// A norm passes rows from phase to phase, and a softmax over channels passes columns. Such phases
// run one after another for each row, or for each tile of their vector loop.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "loops/access.h"
#include "loops/footprint.h"
#include "loops/long_sums.h"

namespace torch_ops::cpu {
namespace {

// Keeps the work of fusing, and the size of the compiler's functions, in bounds.
constexpr size_t kMostFusedNests = 16;

// The nests of one Tasks statement. Their outer loops still start with the rows.
struct Group {
  Values rows;
  std::vector<Nest> nests;
  bool by_tiles = false;
};

// The outer loops that threads may divide.
Values divisible_loops(const Nest& nest) {
  const auto is_divisible = [&nest](Value loop) { return is_axis(loop) && !nest.is_ordered(loop); };
  return {nest.outer.begin(), std::find_if_not(nest.outer.begin(), nest.outer.end(), is_divisible)};
}

// `nest` with the group's variables: first for its loops along the same axis of a buffer that the
// group writes, then for any others over the same range.
Nest with_loops_of(const Group& group, const Nest& nest) {
  const Values loops = nest.loops();
  Values unused;
  for (const Nest& other : group.nests) unused = joined(unused, other.loops());
  ValueMap names;
  const auto match = [&](Value loop, Value name) {
    if (names.count(loop) != 0 || !contains(unused, name) || name.operands() != loop.operands())
      return;
    names[loop] = name;
    unused = those(unused, [=](Value other) { return other != name; });
  };
  const Values axes = those(loops, is_axis);
  const auto theirs = footprints_of(group.nests);
  for (const auto& [buffer, footprint] : footprints_of({nest})) {
    const auto other = theirs.find(buffer);
    if (other == theirs.end() || !other->second.is_written) continue;
    for (const Value loop : axes) {
      if (const auto axis = footprint.axis_of(loop)) match(loop, other->second.indices[0][*axis]);
    }
  }
  for (const Value loop : axes) match(loop, loop);
  for (const Value loop : axes) {
    for (const Value name : Values(unused)) match(loop, name);
    // Another loop may have taken its own variable.
    names.try_emplace(loop, loop.graph().variable(loop[0], loop[1]));
  }
  Block renamed = {nest.phase()};
  substitute(renamed, names);
  return Nest(renamed[0]);
}

// The buffers that several of the nests access.
std::vector<Footprint> passed_on(const std::vector<Nest>& nests) {
  std::vector<Footprint> shared;
  for (auto& [buffer, footprint] : footprints_of(nests)) {
    if (footprint.nests.size() > 1) shared.push_back(std::move(footprint));
  }
  return shared;
}

// Those of `loops` along which a nest may write what another one accesses.
Values dependent_loops(const std::vector<Footprint>& shared, const Values& loops) {
  Values dependent;
  for (const Footprint& buffer : shared) {
    if (buffer.is_written) dependent = joined(dependent, buffer.carrying(loops));
  }
  return dependent;
}

// Whether no sum of the nest builds up in memory within a task, where it could not be kept
// accurate.
bool keeps_sums_in_registers(const Nest& nest, size_t rows) {
  Values loops = nest.loops();
  loops.erase(loops.begin(), loops.begin() + static_cast<ptrdiff_t>(rows));
  const std::vector<const Write*> writes = nest.writes();
  return !nest.is_check() && std::all_of(writes.begin(), writes.end(), [&](const Write* write) {
    return sums_in_registers(*write, loops) &&
           piling_loops(*write, writing_loops(*write, loops)).empty();
  });
}

// Keeps the rows that the group's last nest shares with the others. False if there are none.
bool share_rows(const Tree& tree, Group& group) {
  Values& rows = group.rows;
  const size_t rows_before = rows.size();
  Nest& last = group.nests.back();
  const Values loops = last.loops();
  if (std::is_permutation(loops.begin(), loops.end(), rows.begin(), rows.end())) {
    std::tie(last.outer, last.lanes, last.inner) = std::tuple(rows, Values(), Values());
  }
  const Values outer = divisible_loops(last);
  rows.erase(std::mismatch(rows.begin(), rows.end(), outer.begin(), outer.end()).first, rows.end());
  const std::vector<Footprint> shared = passed_on(group.nests);
  while (!dependent_loops(shared, rows).empty()) rows.pop_back();

  const bool is_related = std::any_of(shared.begin(), shared.end(), [&](const Footprint& buffer) {
    return buffer.nests.count(group.nests.size() - 1) != 0;
  });
  // A batch may have one element, so it alone must not be all that divides a large nest.
  const bool is_only_batch = std::all_of(rows.begin(), rows.end(), [&tree](Value row) {
    return is_batch_variable(tree.program, tree.variant, row);
  });
  return is_related && !rows.empty() &&
         std::all_of(group.nests.begin(), group.nests.end(), [&](const Nest& nest) {
           // Only work that is done once per row may be scalar.
           return (nest.vector() || rows.size() == rows_before) &&
                  !(is_only_batch && nest.loops().size() > rows.size() + 1) &&
                  keeps_sums_in_registers(nest, rows.size());
         });
}

// The same for the tiles of a vector loop, and whatever rows the nests share beside it.
bool share_tiles(const Tree& /*tree*/, Group& group) {
  std::vector<Nest>& nests = group.nests;
  // In a loop of steps, tiles would keep the rows from running several steps at a time.
  if (nests[0].scope != kTop) return false;
  // One small nest is no reason to walk through a large one by tiles.
  if (nests[0].loops().size() < nests[1].loops().size()) return false;
  const Value column = nests[0].vector();
  Values& rows = group.rows = nests[0].outer;
  for (const Nest& nest : nests) {
    const Values loops = nest.loops();
    if (!column || nest.vector() != column || nest.is_ordered(column) ||
        !std::all_of(loops.begin(), loops.end(), is_axis)) {
      return false;
    }
    rows = those(rows, [&nest](Value row) { return contains(nest.outer, row); });
  }
  const std::vector<Footprint> shared = passed_on(nests);
  for (Values dependent; !(dependent = dependent_loops(shared, joined(rows, {column}))).empty();) {
    if (contains(dependent, column)) return false;
    rows = those(rows, [&](Value row) { return !contains(dependent, row); });
  }
  group.by_tiles = true;
  for (Nest& nest : nests) put_rows_first(nest, rows);
  const bool is_related = std::any_of(shared.begin(), shared.end(), [&](const Footprint& buffer) {
    return buffer.is_written && buffer.nests.count(nests.size() - 1) != 0;
  });
  // A second loop beside the columns would make a tile as large as a tensor.
  return is_related && std::all_of(nests.begin(), nests.end(), [&rows](const Nest& nest) {
           return nest.loops().size() <= rows.size() + 2 &&
                  keeps_sums_in_registers(nest, rows.size());
         });
}

// Adds each nest that is still alone to the group before it, where `share` finds a way.
std::vector<Group> merged(const Tree& tree, std::vector<Group> groups,
                          bool (*share)(const Tree&, Group&)) {
  std::vector<Group> kept;
  bool is_open = false;  // the last group was alone when this sweep reached it
  for (Group& next : groups) {
    const bool is_alone = next.nests.size() == 1;
    if (is_open && is_alone && kept.back().nests.size() < kMostFusedNests) {
      Group joint = kept.back();
      joint.nests.push_back(with_loops_of(joint, next.nests[0]));
      if (share(tree, joint)) {
        kept.back() = std::move(joint);
        continue;
      }
    }
    is_open = is_alone;
    kept.push_back(std::move(next));
  }
  return kept;
}

}  // namespace

void put_rows_first(Nest& nest, const Values& rows) {
  const std::vector<const Write*> writes = nest.writes();
  const Values others = those(nest.outer, [&](Value loop) { return !contains(rows, loop); });
  nest.outer = rows;
  for (const Value loop : others) {
    const bool is_summed = std::none_of(writes.begin(), writes.end(), [=](const Write* write) {
      return any_uses(write->indices, loop);
    });
    (is_summed ? nest.inner : nest.outer).push_back(loop);
  }
}

void fuse(Tree& tree) {
  Block fused;
  for (auto run = tree.body.begin(); run != tree.body.end();) {
    const int64_t scope = run->scope;
    std::vector<Group> groups;
    for (; run != tree.body.end() && run->as<Phase>() && run->scope == scope; ++run) {
      const Nest nest(*run);
      groups.push_back({divisible_loops(nest), {nest}});
    }
    if (groups.empty()) fused.push_back(*run++);
    for (Group& group : merged(tree, merged(tree, std::move(groups), share_rows), share_tiles)) {
      Statement& tasks = fused.emplace_back(Statement{Tasks{}, group.rows, {}, scope});
      if (group.by_tiles) tasks.what = Tasks{group.nests[0].vector(), longest_tile(tree.target)};
      for (Nest& nest : group.nests) {
        nest.outer.erase(nest.outer.begin(),
                         nest.outer.begin() + static_cast<ptrdiff_t>(group.rows.size()));
        tasks.body.push_back(nest.phase());
      }
    }
  }
  tree.body = std::move(fused);
}

}  // namespace torch_ops::cpu
