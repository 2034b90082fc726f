// A value for each pair (i, j), such as a distance, is too large to store, and slow to recompute in
// every loop that needs it. It gets a temporary [i, j] here, which `fold_scratch` cuts to one row.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

// Whether the reduction's last variable runs over a tensor that the one before it ignores.
bool is_over_pairs(const Target& target, Value reduction) {
  const Values variables = in_loop_order(reduction.free_variables());
  if (variables.size() < 2 || !std::all_of(variables.begin(), variables.end(), is_axis) ||
      fixed_extent(variables.back()).value_or(INT64_MAX) < 4 * target.lanes) {
    return false;
  }
  const Values nodes = topological({reduction});
  return std::any_of(nodes.begin(), nodes.end(), [&](Value node) {
    return node.kind() == Kind::Load && contains(node.operands(), variables.back()) &&
           !node.uses(variables[variables.size() - 2]);
  });
}

// The largest values in `store` that vary with the pair alone, though the store has more loops.
Values repeated_values(const Tree& tree, const Store& store) {
  const Values pair = store.is_check() ? Values() : pair_of(tree, Nest(store));
  Values repeated;
  if (pair.empty() || pair.size() == store.domain.size()) return repeated;
  topological(store.roots(), [&](Value node) {
    const Values& used = node.free_variables();
    if (node.type() != Type::Real ||
        !std::is_permutation(used.begin(), used.end(), pair.begin(), pair.end())) {
      return node.uses(pair.back());
    }
    // The further loop pays at least twice, and without the row it could not run along the pair.
    const int64_t own = cost({node}, [&](Value v) { return v.uses(pair.back()); });
    if (tree.target.is_worth_storing(2 * own, Storage::Row)) repeated.push_back(node);
    return false;
  });
  return repeated;
}

// Whether the passes that follow leave one row of each of the temporaries.
bool holds_pairs_by_row(Tree tree) {
  for (const Pass& pass : arranging_passes()) pass.run(tree);
  walk(tree.body, [&tree](const Statement& statement) {
    const auto* memory = statement.as<Allocate>();
    if (memory != nullptr &&
        stored_indices(tree.program.buffers[memory->buffer].shape, *memory).size() == 1) {
      tree.oversized.erase(memory->buffer);
    }
  });
  return tree.oversized.empty();
}

}  // namespace

Values pair_of(const Tree& tree, const Nest& nest) {
  if (tree.oversized.empty()) return {};
  const Values loops = nest.loops();
  const auto is_pair = [&](int64_t buffer, const Values& indices) {
    return tree.oversized.count(buffer) != 0 &&
           std::all_of(indices.begin(), indices.end(),
                       [&](Value index) { return contains(loops, index); });
  };
  for (const Write* write : nest.writes()) {
    if (is_pair(write->buffer, write->indices)) return write->indices;
  }
  for (const Value load : loads_in(nest.leaves)) {
    if (is_pair(load.integer(), load.operands())) return load.operands();
  }
  return {};
}

void stage_pairs(Tree& tree) {
  Tree trial = tree;
  Program& program = trial.program;
  Stager stager(program);
  const auto staged = [&](Value value) {
    const Value load = stager.stage(value, "pairs");
    trial.oversized.insert(load.integer());
    return load;
  };
  rewrite(program, [&](Value old, const Values& operands) {
    if (old.kind() != Kind::Reduce) return Value();
    const Value reduction = rebuild(*program.graph, old, operands);
    const bool is_staged =
        reduction.kind() == Kind::Reduce && is_over_pairs(tree.target, reduction);
    return is_staged ? staged(reduction) : reduction;
  });
  if (trial.oversized.empty()) return;
  for (Store& store : program.stores) {
    const Values repeated = repeated_values(trial, store);
    Rewriter rewriter(*program.graph, [&](Value old, const Values&) {
      return contains(repeated, old) ? staged(old) : Value();
    });
    store = transform(store, std::ref(rewriter));
  }
  stager.finish();
  order_stores(program);
  if (holds_pairs_by_row(trial)) tree = std::move(trial);
}

}  // namespace torch_ops::cpu
