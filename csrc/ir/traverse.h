// Walking and rewriting values. Nothing recurses along operands, so depth is no danger.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/value.h"

namespace torch_ops {

using ValueMap = std::unordered_map<Value, Value>;
using ValueTest = std::function<bool(Value)>;

// The nodes that `roots` reach, operands first. Nodes that fail `enter` are left out, and hide
// what only they reach.
Values topological(const Values& roots, const ValueTest& enter = nullptr);

// Rebuilds values bottom-up in `graph`, remembering each node's result.
class Rewriter {
 public:
  // Gives the replacement for `old`, whose operands have become `operands`; null rebuilds it.
  using Rule = std::function<Value(Value old, const Values& operands)>;

  explicit Rewriter(Graph& graph, Rule rule = nullptr) : graph_(graph), rule_(std::move(rule)) {}
  Value operator()(Value root);

 private:
  Graph& graph_;
  Rule rule_;
  ValueMap done_;
};

// Replaces free variables, all at once. A reduction's own variables are never captured.
Values substitute(const Values& roots, const ValueMap& replacements);
Value substitute(Value root, const ValueMap& replacements);

// The free variables of a value, in an order that does not depend on which variables they are.
// Each comes after those in its bounds.
Values variables_as_met(Value root);

// About how many simple instructions evaluating the nodes once takes.
int64_t own_cost(Value node);
int64_t cost(const Values& roots, const ValueTest& enter = nullptr);

bool contains(const Values& values, Value value);

}  // namespace torch_ops
