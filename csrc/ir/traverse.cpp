#include "ir/traverse.h"

#include <algorithm>

#include "ir/build.h"

namespace torch_ops {
namespace {

Values look_up(const Values& values, const ValueMap& results) {
  Values found = values;
  for (Value& value : found) {
    if (const auto entry = results.find(value); entry != results.end()) value = entry->second;
  }
  return found;
}

// Whether substituting straight through `reduction` would replace or capture its own variables.
bool clashes(Value reduction, const ValueMap& replacements) {
  for (size_t k = 1; k < reduction.operands().size(); ++k) {
    const Value own = reduction[k];
    for (const auto& [variable, replacement] : replacements) {
      if (variable == own) return true;
      for (const Value incoming : replacement.free_variables()) {
        if (incoming.integer() == own.integer() && reduction.uses(variable)) return true;
      }
    }
  }
  return false;
}

Value substitute_after_renaming(Value reduction, const ValueMap& replacements) {
  ValueMap inside;
  for (const auto& [variable, replacement] : replacements) {
    if (reduction.uses(variable)) inside[variable] = replacement;
  }
  Values fresh;
  for (size_t k = 1; k < reduction.operands().size(); ++k) {
    const Values bounds = substitute(reduction[k].operands(), inside);
    fresh.push_back(reduction.graph().variable(bounds[0], bounds[1]));
    inside[reduction[k]] = fresh.back();
  }
  return reduce(reduction.combine(), substitute(reduction[0], inside), std::move(fresh),
                reduction.order());
}

}  // namespace

Values topological(const Values& roots, const ValueTest& enter) {
  std::unordered_set<Value> seen;
  Values order;
  Values stack = roots;
  while (!stack.empty()) {
    const Value node = stack.back();
    stack.pop_back();
    if (!node || !seen.insert(node).second || (enter && !enter(node))) continue;
    order.push_back(node);
    stack.insert(stack.end(), node.operands().begin(), node.operands().end());
  }
  std::sort(order.begin(), order.end());
  return order;
}

Value Rewriter::operator()(Value root) {
  if (!root) return root;
  for (const Value node : topological({root}, [this](Value v) { return done_.count(v) == 0; })) {
    Values operands = look_up(node.operands(), done_);
    Value result = rule_ ? rule_(node, operands) : Value();
    if (!result) result = rebuild(graph_, node, std::move(operands));
    done_[node] = result;
  }
  return done_.at(root);
}

Values substitute(const Values& roots, const ValueMap& replacements) {
  ValueMap changes;
  for (const auto& [variable, replacement] : replacements) {
    if (variable != replacement) changes[variable] = replacement;
  }
  if (changes.empty()) return roots;

  ValueMap done = changes;
  Values clashing;
  const Values affected = topological(roots, [&](Value node) {
    const Values& free = node.free_variables();
    const auto is_changed = [&changes](Value variable) { return changes.count(variable) != 0; };
    if (is_changed(node) || std::none_of(free.begin(), free.end(), is_changed)) return false;
    if (node.kind() != Kind::Reduce || !clashes(node, changes)) return true;
    clashing.push_back(node);
    return false;
  });
  for (const Value reduction : clashing) {
    done[reduction] = substitute_after_renaming(reduction, changes);
  }
  for (const Value node : affected) {
    done[node] = rebuild(node.graph(), node, look_up(node.operands(), done));
  }
  return look_up(roots, done);
}

Value substitute(Value root, const ValueMap& replacements) {
  return substitute(Values{root}, replacements)[0];
}

Values variables_as_met(Value root) {
  Values found;
  topological({root}, [&](Value node) {
    if (contains(root.free_variables(), node)) found.push_back(node);
    return !node.free_variables().empty();
  });
  std::stable_sort(found.begin(), found.end(), [](Value a, Value b) {
    return a.free_variables().size() < b.free_variables().size();
  });
  return found;
}

int64_t own_cost(Value node) {
  constexpr int64_t kGather = 12;
  constexpr int64_t kLoop = 64;
  switch (node.kind()) {
    case Kind::Apply:
      return primitive(node.prim()).cost;
    case Kind::Load:
    case Kind::Read:
      return std::any_of(node.operands().begin(), node.operands().end(),
                         [](Value index) { return index.node().has_load; })
                 ? kGather
                 : 1;
    case Kind::Reduce:
      return kLoop;
    default:
      return 0;
  }
}

int64_t cost(const Values& roots, const ValueTest& enter) {
  int64_t total = 0;
  for (const Value node : topological(roots, enter)) total += own_cost(node);
  return total;
}

bool contains(const Values& values, Value value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

}  // namespace torch_ops
