#include <algorithm>
#include <map>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/long_sums.h"
#include "loops/nest.h"
#include "loops/passes.h"

namespace torch_ops {
namespace {

void make_assignment(Write& write) {
  write.combine = Combine::Set;
  write.mode = Write::Mode::Update;
}

// `leaves` inside the nest's loops, with each of `totals` outside the loops from its depth on.
Block with_loops(const Nest& nest, Block leaves, std::map<size_t, std::vector<Total>> totals) {
  const Values loops = nest.loops();
  Block block = std::move(leaves);
  for (size_t depth = loops.size(); depth-- > 0;) {
    const bool is_lane = contains(nest.lanes, loops[depth]);
    Statement& last = block.front();
    if (is_lane ? last.as<Lanes>() != nullptr : last.as<Loop>() != nullptr) {
      last.variables.insert(last.variables.begin(), loops[depth]);
    } else {
      Statement loop = is_lane ? Statement{Lanes{}} : Statement{Loop{}};
      loop.variables = {loops[depth]};
      loop.body = std::move(block);
      block = {std::move(loop)};
    }
    if (totals.count(depth) != 0) block = {{Sums{totals[depth]}, {}, std::move(block)}};
  }
  return block;
}

void sum_phase(Tree& tree, const Statement& tasks, Statement& phase) {
  Nest nest(phase);
  const Values loops = nest.loops();
  const Value always = tree.program.graph->boolean(true);
  std::map<size_t, std::vector<Total>> totals;
  for (Statement& leaf : nest.leaves) {
    auto* write = leaf.as<Write>();
    if (write == nullptr) continue;
    const size_t depth = indexed_depth(*write, loops);
    const bool is_first = write->mode == Write::Mode::First;
    if (!gets_total(tree, tasks, phase, *write)) {
      // A first write must be made everywhere, and a vector is faster to write without a mask.
      if (is_first || (!tree.target.is_gpu && fills_plane(tree.program, *write))) {
        write->value = guarded_value(*write);
        write->guard = always;
      }
      if (is_first) make_assignment(*write);
      continue;
    }
    Total total = new_total(tree, write->combine, write->value.type(), write->order,
                            {loops.begin() + static_cast<ptrdiff_t>(depth), loops.end()});
    total.destination = *write;
    total.destination.value = {};
    total.destination.guard = always;
    if (is_first) make_assignment(total.destination);
    leaf = {Accumulate{total.id, write->value, write->guard}};
    totals[depth].push_back(std::move(total));
  }
  phase.body = with_loops(nest, nest.leaves, std::move(totals));
}

}  // namespace

bool gets_total(const Tree& tree, const Statement& tasks, const Statement& phase,
                const Write& write) {
  const Values loops = Nest(phase).loops();
  const size_t depth = indexed_depth(write, loops);
  if (depth == loops.size()) return false;
  if (!tree.target.is_gpu || depth == 0) return true;
  // A GPU's teams merge their totals once, at the end of a phase. A thread that runs steps has no
  // team, and may keep totals inside its loops if all are at one depth.
  const std::vector<const Write*> writes = writes_in(phase.body);
  return runs_steps(tasks) && std::all_of(writes.begin(), writes.end(), [&](const Write* other) {
           return indexed_depth(*other, loops) == depth;
         });
}

Total new_total(Tree& tree, Combine combine, Type type, Order order, const Values& loops) {
  double terms = 1;
  for (const Value loop : loops)
    terms *= static_cast<double>(fixed_extent(loop).value_or(INT64_MAX));
  const bool is_long = combine == Combine::Add && type == Type::Real && terms > kTermsPerRun;
  return {tree.total_count++, combine, type, order, is_long};
}

void sum_in_registers(Tree& tree) {
  for (Statement& tasks : tree.body) {
    for (Statement& phase : tasks.body) {
      if (phase.as<Phase>()) sum_phase(tree, tasks, phase);
    }
  }
}

}  // namespace torch_ops
