#include "derive/sweep.h"

#include <algorithm>

#include "ir/build.h"

namespace torch_ops {

Sweep::Sweep(Graph& graph, ValueTest matters) : graph_(graph), matters_(std::move(matters)) {
  guards_.push_back({0, 0, graph.boolean(true), graph.boolean(true)});
}

int Sweep::extend(int guard, Value condition) {
  if (condition.is_constant(1) || condition == guards_[guard].last) return guard;
  const auto [entry, is_new] =
      extensions_.try_emplace({guard, condition}, static_cast<int>(guards_.size()));
  if (is_new) {
    const Guard parent = guards_[guard];
    guards_.push_back({guard, parent.depth + 1, condition, parent.conjunction & condition});
  }
  return entry->second;
}

int Sweep::common_prefix(int a, int b) const {
  while (a != b) {
    int& deeper = guards_[a].depth > guards_[b].depth ? a : b;
    deeper = guards_[deeper].parent;
  }
  return a;
}

Value Sweep::beyond(int guard, int prefix) const {
  if (prefix == 0) return guards_[guard].conjunction;
  Value rest = graph_.boolean(true);
  for (; guard != prefix; guard = guards_[guard].parent) rest = guards_[guard].last & rest;
  return rest;
}

Use Sweep::narrowed(Use use, Value condition) {
  use.guard = extend(use.guard, condition);
  return use;
}

Use Sweep::inside(Use use, Value reduction) {
  use.domain.insert(use.domain.end(), reduction.operands().begin() + 1, reduction.operands().end());
  return use;
}

Use Sweep::of_operand(Use use, Value node, int k) {
  if (!node.is(Prim::Select) || k == 0) return use;
  return narrowed(std::move(use), k == 1 ? node[0] : ~node[0]);
}

Use Sweep::merged(const Use& a, const Use& b) {
  const int prefix = common_prefix(a.guard, b.guard);
  const Value when_a = beyond(a.guard, prefix);
  const Value when_b = beyond(b.guard, prefix);
  Use both{a.domain, extend(prefix, when_a | when_b), {}};
  if (!a.cotangent) return both;
  const Value zero = graph_.real(0);
  both.cotangent = when_a == ~when_b
                       ? select(when_a, a.cotangent, b.cotangent)
                       : select(when_a, a.cotangent, zero) + select(when_b, b.cotangent, zero);
  return both;
}

Use Sweep::summed(const Use& use, const ValueTest& keep) {
  Use result{{}, use.guard, {}};
  Values dropped;
  for (const Value variable : use.domain) {
    (keep(variable) ? result.domain : dropped).push_back(variable);
  }
  if (dropped.empty()) return use;

  const auto varies = [&dropped](Value value) {
    return std::any_of(dropped.begin(), dropped.end(), [value](Value v) { return value.uses(v); });
  };
  while (varies(guards_[result.guard].conjunction)) result.guard = guards_[result.guard].parent;
  const Value local = beyond(use.guard, result.guard);
  const Value zero = graph_.real(0);
  if (use.cotangent) {
    result.cotangent = reduce(Combine::Add, select(local, use.cotangent, zero), dropped);
  }

  const bool is_box = std::none_of(dropped.begin(), dropped.end(),
                                   [&](Value v) { return varies(v[0]) || varies(v[1]); });
  if (!local.is_constant(1) || !is_box) {
    const Value uses = reduce(Combine::Add, apply(Prim::ToReal, {local}), dropped);
    return narrowed(result, not_equal(uses, zero));
  }
  // An empty sum is already zero, but a check must not fire where there is no use at all.
  if (!use.cotangent) {
    for (const Value variable : dropped) result = narrowed(result, less(variable[0], variable[1]));
  }
  return result;
}

void Sweep::send(Value node, Use use) {
  if (!matters_(node) || condition(use).is_constant(0)) return;
  pending_[node].push_back(std::move(use));
}

void Sweep::run(const std::function<void(Value node, const Use& use)>& visit) {
  const auto add = [this](std::vector<Use>& uses, const Use& use) {
    const auto same = std::find_if(uses.begin(), uses.end(), [&use](const Use& other) {
      return std::is_permutation(use.domain.begin(), use.domain.end(), other.domain.begin(),
                                 other.domain.end());
    });
    if (same == uses.end()) {
      uses.push_back(use);
    } else {
      *same = merged(*same, use);
    }
  };

  while (!pending_.empty()) {
    const auto entry = pending_.extract(std::prev(pending_.end()));
    const Value node = entry.key();
    std::vector<Use> uses;
    for (const Use& use : entry.mapped()) add(uses, use);
    // Entering a reduction once for each point that merely shares it would square the work.
    if (node.node().reduce_depth > 0) {
      std::vector<Use> fewer;
      for (const Use& use : uses) add(fewer, summed(use, [node](Value v) { return node.uses(v); }));
      uses = std::move(fewer);
    }
    for (const Use& use : uses) visit(node, use);
  }
}

}  // namespace torch_ops
