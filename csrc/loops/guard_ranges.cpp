// Both sides of a Select are computed, so in `where(valid[r], sum(stop[r], ...), 0)` the loop would
// run to any `stop[r]`, however wild. Its end becomes `select(valid[r], stop[r], 0)`.
#include <algorithm>
#include <unordered_set>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

bool needs_data(Value value) { return value.node().has_load || value.node().reduce_depth > 0; }

// `condition` with `change` applied to each of the clauses that `&` and `|` join.
Value with_clauses(Value condition, const std::function<Value(Value)>& change) {
  const auto joins = [](Value node) { return node.is(Prim::And) || node.is(Prim::Or); };
  ValueMap joined;
  const auto result = [&](Value node) { return joins(node) ? joined.at(node) : change(node); };
  for (const Value node : topological({condition}, joins)) {
    joined[node] = apply(node.prim(), {result(node[0]), result(node[1])});
  }
  return result(condition);
}

// `condition` with true for each of its clauses that fails `keep`. It holds wherever that did.
Value weakened(Value condition, const ValueTest& keep) {
  return with_clauses(condition, [&](Value clause) {
    return keep(clause) ? clause : clause.graph().boolean(true);
  });
}

bool is_sum(Value node) { return node.kind() == Kind::Reduce && node.combine() == Combine::Add; }

// A condition without which `value` is zero. Derivatives put their guards inside their sums, as in
// `sum(where(valid[r] & is_tie[k], ...))`, where `valid[r]` can spare the whole loop.
Value unless_zero(Value value) {
  const auto passes_zeros = [](Value node) { return is_sum(node) || node.is(Prim::Add); };
  ValueMap conditions;
  const auto condition_of = [&](Value node) {
    if (passes_zeros(node)) return conditions.at(node);
    if (node.is(Prim::Select) && node[2].is_constant(0)) return node[0];
    const bool is_flag = node.is(Prim::ToReal) && node[0].type() == Type::Bool;
    return is_flag ? node[0] : node.graph().boolean(true);
  };
  for (const Value node : topological({value}, passes_zeros)) {
    const auto is_invariant = [node](Value clause) {
      return std::none_of(node.operands().begin() + 1, node.operands().end(),
                          [clause](Value variable) { return clause.uses(variable); });
    };
    conditions[node] = is_sum(node) ? weakened(condition_of(node[0]), is_invariant)
                                    : condition_of(node[0]) | condition_of(node[1]);
  }
  return condition_of(value);
}

// The same condition, which also spells out what each `sum != 0` in it implies.
Value with_implications(Value condition) {
  return with_clauses(condition, [](Value clause) {
    const bool tests_a_sum = clause.is(Prim::NotEqual) && clause[1].is_constant(0);
    return tests_a_sum ? unless_zero(clause[0]) & clause : clause;
  });
}

// An extreme of nothing is an end of int64. That raises where it is used, but a range that ends
// there can run unused, once it is hoisted out of an empty loop. So such an extreme becomes 0.
void shorten_ranges_to_empty_extremes(Program& program) {
  Values bounds;
  for (const Value node : topological(program.roots())) {
    if (node.kind() == Kind::Variable) bounds.insert(bounds.end(), {node[0], node[1]});
  }
  std::unordered_set<Value> extremes;
  for (const Value node : topological(bounds)) {
    if (node.kind() == Kind::Reduce && !is_sum(node)) extremes.insert(node);
  }
  if (extremes.empty()) return;
  Graph& graph = *program.graph;
  rewrite(program, [&](Value old, const Values& operands) {
    if (extremes.count(old) == 0) return Value();
    Value is_empty = graph.boolean(false);
    const Values loops(operands.begin() + 1, operands.end());
    for (const Value variable : loops) {
      const auto is_outer = [variable](Value other) {
        return other != variable && variable.uses(other);
      };
      if (std::any_of(loops.begin(), loops.end(), is_outer)) continue;
      is_empty = is_empty | less_equal(variable[1], variable[0]);
    }
    return select(is_empty, graph.zero(old.type()), rebuild(graph, old, operands));
  });
}

class StoreGuard {
 public:
  StoreGuard(const Program& program, const Target& target)
      : program_(program),
        graph_(*program.graph),
        target_(target),
        rewriter_(graph_, [this](Value old, const Values& bounds) {
          return old.kind() == Kind::Variable ? guarded(old, bounds) : Value();
        }) {}

  Store run(const Store& store) {
    const Values nodes = topological(store.roots());
    if (std::none_of(nodes.begin(), nodes.end(), [this](Value node) {
          return node.kind() == Kind::Variable && is_unbounded(program_, node);
        })) {
      return store;
    }
    const Value guard = with_implications(store.guard);
    for (const Value variable : store.domain) need(variable, guard);
    need_value(store.guard, graph_.boolean(true));
    for (const Value index : store.indices) need_value(index, guard);
    if (store.value) need_value(store.value, guard);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (needed_.count(*node) != 0) need_operands(*node, needed_.at(*node));
    }
    return transform(store, std::ref(rewriter_));
  }

 private:
  // `condition` in terms of `kept` alone: whether it holds for some value of its other variables.
  Value projected(Value condition, const Values& kept) const {
    const auto others = [&kept](Value value) {
      Values found;
      std::set_difference(value.free_variables().begin(), value.free_variables().end(),
                          kept.begin(), kept.end(), std::back_inserter(found));
      return found;
    };
    if (others(condition).empty()) return condition;
    const Value searchable = weakened(condition, [&](Value clause) {
      const Values variables = others(clause);
      return std::all_of(variables.begin(), variables.end(), [this](Value variable) {
        return variable.free_variables().size() == 1 && !is_unbounded(program_, variable);
      });
    });
    const Values searched = in_loop_order(others(searchable));
    if (searched.empty()) return searchable;
    const Value found = reduce(Combine::Max, apply(Prim::ToInt, {searchable}), searched);
    return weakened(searchable, [&](Value clause) { return others(clause).empty(); }) &
           less(graph_.integer(0), found);
  }

  void need(Value node, Value condition) {
    Values kept = node.free_variables();
    if (node.kind() == Kind::Variable) kept.erase(std::find(kept.begin(), kept.end(), node));
    condition = projected(condition, kept);
    const auto [entry, is_new] = needed_.try_emplace(node, condition);
    if (!is_new) entry->second = entry->second | condition;
  }

  // A variable's loop is needed by what binds it, not by what uses it.
  void need_value(Value node, Value condition) {
    if (node.kind() != Kind::Variable && node.node().reduce_depth > 0) need(node, condition);
  }

  void need_operands(Value node, Value condition) {
    const bool is_logic = node.type() == Type::Bool && (node.is(Prim::And) || node.is(Prim::Or));
    for (size_t k = 0; k < node.operands().size(); ++k) {
      if (k > 0 && node.kind() == Kind::Reduce) {
        need(node[k], condition & unless_zero(node));
      } else if (k > 0 && (is_logic || node.is(Prim::Select))) {
        const bool when_true = k == 1 && !node.is(Prim::Or);
        need_value(node[k], condition & (when_true ? with_implications(node[0]) : ~node[0]));
      } else {
        need_value(node[k], condition);
      }
    }
  }

  // A clause that runs the same range cannot spare it, and would be defined in a circle.
  bool runs_an_open_range(Value clause) const {
    const Values nodes = topological({clause});
    return std::any_of(nodes.begin(), nodes.end(), [this](Value node) {
      return node.kind() == Kind::Variable &&
             std::any_of(open_.begin(), open_.end(),
                         [node](Value variable) { return variable.operands() == node.operands(); });
    });
  }

  Value guarded(Value variable, const Values& bounds) {
    if (needed_.count(variable) == 0 || !is_unbounded(program_, variable)) return {};
    if (guarded_.count(variable) != 0) return guarded_.at(variable);
    // CUDA's host sizes launches and raises exceptions only for the loops whose bounds it knows.
    const bool stays_on_host =
        target_.is_gpu && !needs_data(variable[0]) && !needs_data(variable[1]);
    open_.push_back(variable);
    const Value condition = rewriter_(weakened(needed_.at(variable), [&](Value clause) {
      return !(stays_on_host && needs_data(clause)) && !runs_an_open_range(clause);
    }));
    open_.pop_back();
    return guarded_[variable] = graph_.numbered_variable(variable.integer(), bounds[0],
                                                         select(condition, bounds[1], bounds[0]));
  }

  const Program& program_;
  Graph& graph_;
  const Target target_;
  Rewriter rewriter_;
  ValueMap needed_;  // the condition under which each node's result is used
  ValueMap guarded_;
  Values open_;  // the variables whose conditions are being rewritten
};

}  // namespace

// Store by store, since one store's condition may load what another writes.
void guard_ranges(Program& program, const Target& target) {
  for (Store& store : program.stores) store = StoreGuard(program, target).run(store);
  shorten_ranges_to_empty_extremes(program);  // guarding empties some
}

}  // namespace torch_ops
