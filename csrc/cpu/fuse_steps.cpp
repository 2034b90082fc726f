// A loop of launches would make the threads wait for each other at every step. Where a step is
// small, each task takes its channels through all the steps instead.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/long_sums.h"
#include "loops/steps/channels.h"

namespace torch_ops::cpu {
namespace {

// The shortest tile that Tasks makes.
constexpr int64_t kShortTile = 64;

// The channel that tasks take by tiles. They take those before it one by one.
Value tiled_channel(const Tree& tree, const Channels& channels) {
  if (channels.variables.empty() || channels.other_axes > 0) return {};
  const Values long_ones = those(channels.variables, [](Value channel) {
    return fixed_extent(channel).value_or(INT64_MAX) > kShortTile;
  });
  const Value tiled = long_ones.empty() ? channels.variables.back() : long_ones.back();
  const auto runs_along_it = [=](const Nest& nest) { return nest.vector() == tiled; };
  const bool is_short = is_batch_variable(tree.program, tree.variant, tiled) &&
                        !std::all_of(channels.nests.begin(), channels.nests.end(), runs_along_it);
  return is_short ? Value() : tiled;
}

// The nest within one task. Sums go inside its vector loop, where they stay in registers.
Nest without_rows(const Tree& tree, Nest nest, const Values& rows) {
  const auto is_kept = [&rows](Value loop) { return !contains(rows, loop); };
  if (nest.vector() && !is_kept(nest.vector())) {
    nest.outer = those(nest.loops(), is_kept);
    nest.lanes = nest.inner = {};
    nest = ordered(tree, nest);
  }
  nest.outer = those(nest.outer, is_kept);
  nest.inner = those(nest.inner, is_kept);
  const Values loops = nest.loops();
  const bool are_free = std::all_of(loops.begin(), loops.end(), is_axis);
  if (nest.vector() && are_free && !nest.is_check() && !nest.has_fixed_order())
    put_rows_first(nest, {});
  return nest;
}

// A sum in memory moves to its float64 total only after the tasks, too late for a later step.
bool piles_up_in_memory(const Tree& tree, const Channels& channels, const Nest& nest) {
  const std::vector<const Write*> writes = nest.writes();
  return std::any_of(writes.begin(), writes.end(), [&](const Write* write) {
    return channels.passed_on.count(memory_of(tree.program, write->buffer)) != 0 &&
           !piling_loops(*write, writing_loops(*write, nest.loops())).empty();
  });
}

std::optional<Statement> as_tasks(const Tree& tree, Channels channels) {
  std::vector<Nest>& nests = channels.nests;
  const bool is_field = channels.other_axes > (channels.variables.empty() ? 0 : 1);
  const auto is_diagonal = [](const Nest& nest) {
    return nest.vector() && nest.vector().node().has_step;
  };
  const bool is_wavefront =
      channels.other_axes == 1 && std::any_of(nests.begin(), nests.end(), is_diagonal);
  if (is_field && !is_wavefront) return std::nullopt;

  const Value tiled = tiled_channel(tree, channels);
  Values& rows = channels.variables;
  rows.erase(std::find(rows.begin(), rows.end(), tiled), rows.end());
  Statement tasks{Tasks{tiled, tiled ? longest_tile(tree.target) : 0}, rows};
  for (const Nest& whole : nests) {
    const Nest nest = without_rows(tree, whole, rows);
    if (piles_up_in_memory(tree, channels, nest)) return std::nullopt;
    // A state with a further axis must still fit in the nearest cache.
    if (tiled && nest.vector() != tiled) tasks.as<Tasks>()->longest_tile = kShortTile;
    tasks.body.push_back(nest.phase());
  }
  return tasks;
}

}  // namespace

void fuse_steps(Tree& tree) {
  join_steps(tree, [&tree](Channels channels) { return as_tasks(tree, std::move(channels)); });
}

}  // namespace torch_ops::cpu
