// A value for each pair (i, j), such as a distance, is too large to store, and slow to recompute in
// every loop that needs it. It gets a temporary [i, j] here, which `fuse_rows` cuts to one row.
#include <algorithm>

#include "cpu/plan.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// In simple instructions: what a further loop must repeat for it to get a row of its own.
constexpr int64_t kWorthARow = 4;

// Whether the reduction's last variable runs over a tensor that the one before it ignores.
bool is_over_pairs(Value reduction) {
  const Values variables = in_loop_order(reduction.free_variables());
  if (variables.size() < 2 || !std::all_of(variables.begin(), variables.end(), is_axis) ||
      fixed_extent(variables.back()).value_or(INT64_MAX) < 32) {
    return false;
  }
  const Values nodes = topological({reduction});
  return std::any_of(nodes.begin(), nodes.end(), [&](Value node) {
    return node.kind() == Kind::Load && contains(node.operands(), variables.back()) &&
           !node.uses(variables[variables.size() - 2]);
  });
}

// The largest values in `store` that vary with the pair alone, though the store has more loops.
Values repeated_values(const Plan& plan, const Store& store) {
  const Values pair = pair_of(plan, {store});
  Values repeated;
  if (pair.empty() || pair.size() == store.domain.size()) return repeated;
  topological(store.roots(), [&](Value node) {
    const Values& used = node.free_variables();
    if (node.type() != Type::Real ||
        !std::is_permutation(used.begin(), used.end(), pair.begin(), pair.end())) {
      return node.uses(pair.back());
    }
    if (cost({node}, [&](Value v) { return v.uses(pair.back()); }) >= kWorthARow) {
      repeated.push_back(node);
    }
    return false;
  });
  return repeated;
}

}  // namespace

Values pair_of(const Plan& plan, const std::vector<Store>& stores) {
  const auto is_pair = [&](int64_t buffer, const Values& indices) {
    return plan.pairs.count(buffer) != 0 &&
           std::all_of(indices.begin(), indices.end(),
                       [&](Value index) { return contains(stores[0].domain, index); });
  };
  if (plan.pairs.empty()) return {};
  for (const Store& store : stores) {
    if (is_pair(store.buffer, store.indices)) return store.indices;
    for (const Value load : loads_of(store)) {
      if (is_pair(load.integer(), load.operands())) return load.operands();
    }
  }
  return {};
}

void stage_pairs(Plan& plan) {
  Program& program = plan.program;
  Stager stager(program);
  const auto staged = [&](Value value) {
    const Value load = stager.stage(value, "pairs");
    plan.pairs.insert(load.integer());
    return load;
  };
  rewrite(program, [&](Value old, const Values& operands) {
    if (old.kind() != Kind::Reduce) return Value();
    const Value reduction = rebuild(*program.graph, old, operands);
    return reduction.kind() == Kind::Reduce && is_over_pairs(reduction) ? staged(reduction)
                                                                        : reduction;
  });
  if (plan.pairs.empty()) return;
  for (Store& store : program.stores) {
    const Values repeated = repeated_values(plan, store);
    Rewriter rewriter(*program.graph, [&](Value old, const Values&) {
      return contains(repeated, old) ? staged(old) : Value();
    });
    store = transform(store, std::ref(rewriter));
  }
  stager.finish();
  order_stores(program);
}

}  // namespace torch_ops
