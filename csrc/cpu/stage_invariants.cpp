// x[t, k] * exp(w[k]) would compute each exponential again for every t, since k is the inner loop.
// Such a value gets a temporary.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

constexpr size_t kMostValuesPerStore = 8;

// Whether one of `loops` that the value ignores lies outside one that it uses.
bool is_recomputed(Value value, const Values& loops) {
  bool is_ignoring = false;
  for (const Value loop : in_loop_order(loops)) {
    if (is_ignoring && value.uses(loop)) return true;
    is_ignoring |= !value.uses(loop);
  }
  return false;
}

Values invariants_of(const Tree& tree, const Store& store, const Stager& stager) {
  const Target& target = tree.target;
  Values found;
  std::unordered_set<Value> seen;
  const auto consider = [&](Value value, const Values& loops, int64_t scope) {
    const bool is_at_each_step =
        scope != kTop && !value.free_variables().empty() && scope_of(tree.program, value) != scope;
    if (value.type() != Type::Real || value.kind() != Kind::Apply ||
        value.node().reduce_depth > 0 || found.size() == kMostValuesPerStore ||
        !(is_at_each_step ||
          (value.free_variables().size() != loops.size() && is_recomputed(value, loops))) ||
        !seen.insert(value).second || !stager.fits(value)) {
      return;
    }
    const auto is_arithmetic = [](Value v) {
      return v.kind() == Kind::Apply && !v.free_variables().empty();
    };
    const Storage storage = value.free_variables().size() == 1 ? Storage::Row : Storage::Tensor;
    if (target.is_worth_storing(cost({value}, is_arithmetic), storage)) found.push_back(value);
  };
  consider(store.value, store.domain, store.scope);
  for (const Value node : topological({store.value, store.guard})) {
    if (node.kind() != Kind::Apply) continue;
    const int64_t scope = store.scope == kTop ? kTop : scope_of(tree.program, node);
    for (const Value operand : node.operands()) consider(operand, node.free_variables(), scope);
  }
  return found;
}

}  // namespace

void stage_invariants(Tree& tree) {
  Program& program = tree.program;
  const auto first_new = static_cast<int64_t>(program.buffers.size());
  Stager stager(program);
  for (Store& store : program.stores) {
    if (store.is_check() || store.is_product) continue;
    const Values invariants = invariants_of(tree, store, stager);
    if (invariants.empty()) continue;
    Rewriter rewriter(*program.graph, [&](Value old, const Values& operands) {
      if (old.kind() == Kind::Variable) return old;
      if (!contains(invariants, old)) return Value();
      return stager.stage(rebuild(*program.graph, old, operands), "invariant");
    });
    store = transform(store, std::ref(rewriter));
  }
  stager.finish();
  // Those that need only inputs go first, where they keep no other nests apart.
  const std::vector<int> levels = order_stores(program);
  std::stable_partition(program.stores.begin(), program.stores.end(), [&](const Store& store) {
    return store.buffer >= first_new && levels[store.buffer] == 1 && store.scope == kTop;
  });
}

}  // namespace torch_ops::cpu
