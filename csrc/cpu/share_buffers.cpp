#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/footprint.h"
#include "loops/long_sums.h"

namespace torch_ops::cpu {
namespace {

// In simple instructions: a write of a whole vector, and of one lane at a time.
constexpr int64_t kStoreCost = 2;
constexpr int64_t kScatterCost = 24;

// Whether each step of the vector loop writes other elements, or none until the loop ends.
bool is_spread_along_vector(const Nest& nest, const Write& write) {
  if (!nest.vector() || indexed_depth(write, nest.loops()) <= nest.outer.size()) return true;
  return std::any_of(write.indices.begin(), write.indices.end(),
                     [&nest](Value index) { return slope(index, nest.vector()).value_or(0) != 0; });
}

bool folds_often(const Write& write) {
  return std::any_of(write.indices.begin(), write.indices.end(), [](Value index) {
    return is_folded_index(index) && !folds_only_at_edges(index);
  });
}

Product work_of(const Tree& tree, const Values& rows, const Nest& nest, bool is_at_edges) {
  Product work{cost(values_in(nest.leaves)),
               guessed_extents(tree.program, joined(rows, nest.loops()))};
  for (const Write* write : nest.writes()) {
    work.factor += is_spread_along_vector(nest, *write) ? kStoreCost : kScatterCost;
  }
  // A vector at each end.
  const Value edges = tree.program.graph->integer(2 * tree.target.lanes);
  if (is_at_edges) work.extents[rows.size() + nest.outer.size()] = edges;
  return work;
}

// Phases with such a sum are never fused, so its buffer may stay incomplete until the tasks end.
bool has_long_sum(const Tree& tree, const Tasks& tasks, const Nest& nest, const Write& write) {
  const Values piling = piling_loops(write, writing_loops(write, nest.loops()));
  // A task has only a short tile of a loop whose lanes may meet.
  return tree.variant.compute == TORCH_OPS_FLOAT32 && !tree.program.buffers[write.buffer].is_wide &&
         std::any_of(piling.begin(), piling.end(), [&](Value loop) { return loop != tasks.tiled; });
}

// The lengths of the loops of steps between two scopes.
Values step_counts(const Program& program, int64_t outer, int64_t inner) {
  Values counts;
  for (const int64_t loop : loops_between(program, outer, inner)) {
    const StepLoop& steps = program.loops[loop];
    if (has_segments(program, loop)) continue;
    counts.push_back(steps.is_segment && steps.parent == outer ? steps.end - steps.begin
                                                               : steps.count());
  }
  return counts;
}

void share_among(const Tree& tree, Statement& statement, std::vector<Nest>& nests) {
  Tasks& tasks = *statement.as<Tasks>();
  const Values& rows = statement.variables;
  std::map<int64_t, Share> shares;
  for (const Nest& nest : nests) {
    const bool is_at_edges = is_only_at_edges(rows, nest);
    const Values steps = step_counts(tree.program, statement.scope, nest.scope);
    Product& work = tasks.work.emplace_back(work_of(tree, rows, nest, is_at_edges));
    work.extents = joined(work.extents, steps);
    for (const Write* write : nest.writes()) {
      if (write->combine == Combine::Set || write->mode == Write::Mode::First) continue;
      Share& share =
          shares.try_emplace(write->buffer, Share{write->buffer, write->combine}).first->second;
      share.is_counted |=
          (nests.size() == 1 || runs_steps(statement)) && has_long_sum(tree, tasks, nest, *write);
      share.is_chosen |= std::any_of(write->indices.begin(), write->indices.end(),
                                     [](Value index) { return index.node().has_load; });
      if (is_at_edges && !folds_often(*write)) continue;
      Estimate count = point_count(tree.program, joined(rows, writing_loops(*write, nest.loops())));
      for (Product& product : count) product.extents = joined(product.extents, steps);
      share.updates.insert(share.updates.end(), count.begin(), count.end());
      // Unless it is counted, a sum in memory only moves to its float64 total between tasks.
      if (!is_spread_along_vector(nest, *write) && tasks.longest_tile == 0)
        tasks.longest_tile = longest_tile(tree.target);
    }
  }

  const Values loops = tasks.tiled ? joined(rows, {tasks.tiled}) : rows;
  const auto footprints = footprints_of(nests);
  for (auto& [buffer, share] : shares) {
    Values owning = loops;
    while (!footprints.at(buffer).carrying(owning).empty()) owning.pop_back();
    share.owned = owning.size();
    if (share.is_counted || owning != loops) tasks.shares.push_back(share);
  }
  for (Nest& nest : nests) {
    for (Write* write : writes_in(nest.leaves)) {
      if (write->mode == Write::Mode::Merge && share_of(tasks, write->buffer) == nullptr) {
        write->mode = Write::Mode::Update;
      }
    }
  }
}

}  // namespace

void share_buffers(Tree& tree) {
  edit_tasks(tree,
             [&](Statement& tasks, std::vector<Nest>& nests) { share_among(tree, tasks, nests); });
}

}  // namespace torch_ops::cpu
