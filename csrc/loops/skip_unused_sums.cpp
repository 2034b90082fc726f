// In `where(i == 0, sum(f(i, k)), x[i])` the sum has a temporary, and would be computed for every
// i. Its store takes the guard `i == 0`, and then the loop over i a single step.
#include <algorithm>
#include <iterator>
#include <set>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// Integers that the clause keeps from being negative.
Values margins_of(Value clause) {
  const bool is_negated = clause.is(Prim::Not);
  const Value test = is_negated ? clause[0] : clause;
  const bool is_equal = test.is(is_negated ? Prim::NotEqual : Prim::Equal);
  const bool compares = is_equal || test.is(Prim::Less) || test.is(Prim::LessEqual);
  if (!compares || test[0].type() != Type::Int) return {};
  const Value gap = test[1] - test[0];
  if (is_equal) return {gap, -gap};
  const bool is_strict = test.is(Prim::Less) != is_negated;
  return {(is_negated ? -gap : gap) - gap.graph().integer(is_strict ? 1 : 0)};
}

// Bounds on one variable each, which all hold wherever something is used. Leaving one out is safe.
using Clauses = std::set<Value>;

Clauses with(Clauses clauses, Value condition) {
  for (const Value node : topological({condition}, [](Value v) { return v.is(Prim::And); })) {
    for (const Value part : node.operands()) {
      if (!part.is(Prim::And)) clauses = with(std::move(clauses), part);
    }
  }
  const bool is_simple = condition.free_variables().size() == 1 && !condition.node().has_load &&
                         condition.node().reduce_depth == 0 && !condition.node().has_step;
  if (is_simple && !margins_of(condition).empty()) clauses.insert(condition);
  return clauses;
}

// Notes one more use of `key`: only the clauses that all its uses share still hold.
template <class Key>
void add_use(std::map<Key, Clauses>& uses, Key key, const Clauses& clauses) {
  Clauses& known = uses.try_emplace(key, clauses).first->second;
  for (auto clause = known.begin(); clause != known.end();) {
    clause = clauses.count(*clause) != 0 ? std::next(clause) : known.erase(clause);
  }
}

// The clauses that bound one of `from`, said of its counterpart in `to`.
Clauses moved(const Clauses& clauses, const Values& from, const Values& to) {
  Clauses result;
  for (const Value clause : clauses) {
    const auto place = std::find(from.begin(), from.end(), clause.free_variables()[0]);
    if (place == from.end()) continue;
    result = with(std::move(result), substitute(clause, {{*place, to[place - from.begin()]}}));
  }
  return result;
}

// Adds to `reads` where the store loads each buffer, if its value is only used under `wanted`.
void note_reads(const Program& program, const Store& store, const Clauses& wanted,
                std::map<int64_t, Clauses>& reads) {
  std::map<Value, Clauses> uses;
  const auto use = [&uses](Value node, const Clauses& clauses) {
    Clauses own;
    std::copy_if(clauses.begin(), clauses.end(), std::inserter(own, own.end()),
                 [node](Value clause) { return node.uses(clause.free_variables()[0]); });
    add_use(uses, node, node.kind() == Kind::Variable ? Clauses() : own);
  };
  for (const Value root : store.domain) use(root, {});
  for (const Value root : store.indices) use(root, {});
  use(store.guard, {});
  if (store.value) use(store.value, with(wanted, store.guard));
  while (!uses.empty()) {
    const auto entry = uses.extract(std::prev(uses.end()));
    const Value node = entry.key();
    const Clauses& clauses = entry.mapped();
    if (node.kind() == Kind::Load) {
      const Values cell = variables_over(node.graph(), program.buffers[node.integer()].shape);
      add_use(reads, node.integer(), moved(clauses, node.operands(), cell));
    }
    for (size_t k = 0; k < node.operands().size(); ++k) {
      const bool is_side = node.is(Prim::Select) && k > 0;
      use(node[k], is_side ? with(clauses, k == 1 ? node[0] : ~node[0]) : clauses);
    }
  }
}

// A loop that keeps most of its steps stays as it is, to be shared with other stores. So do those
// of a sum that is shared out in a fixed way.
Store narrowed(const Store& store, Value variable) {
  const auto is_summed = [&store](Value loop) { return !any_uses(store.indices, loop); };
  if (store.is_check() || std::none_of(store.domain.begin(), store.domain.end(), is_summed) ||
      !is_axis(variable) || store.order > Order::Sequential || is_ordered(store, variable)) {
    return store;
  }
  Graph& graph = variable.graph();
  Values begins = {variable[0]};
  Values ends = {variable[1]};
  const bool has_choice = store.value.is(Prim::Select) &&
                          store.value[2] == identity(graph, store.combine, store.value.type());
  for (const Value clause : with({}, has_choice ? store.guard & store.value[0] : store.guard)) {
    for (const Value margin : margins_of(clause)) {
      if (is_call_constant(margin - variable)) begins.push_back(variable - margin);
      if (is_call_constant(margin + variable)) ends.push_back(margin + variable + graph.integer(1));
    }
  }
  int64_t steps = fixed_extent(variable).value_or(INT64_MAX) / 2;
  Value first;
  for (const Value begin : begins) {
    for (const Value end : ends) {
      const Value length = end - begin;
      if (!length.is_constant() || length.integer() >= steps) continue;
      steps = length.integer();
      first = apply(Prim::Maximum, {variable[0], apply(Prim::Minimum, {begin, variable[1]})});
    }
  }
  if (!first) return store;
  // A tiny loop keeps its constant length, so that the lanes go to another.
  Value length = graph.integer(steps);
  if (steps > kTinyExtent || bounds_a_loop(store, variable)) {
    length = apply(Prim::Minimum, {length, variable[1] - first});
  }
  const Value step = graph.variable(variable[0], length);
  Store result = with_loops(store, variable, {step}, first + step);
  result.guard = result.guard & in_range(first + step, variable[1]);
  return result;
}

}  // namespace

void skip_unused_sums(Program& program) {
  // Last store first, so that all the reads of a temporary are known when its stores are reached.
  std::map<int64_t, Clauses> reads;
  for (auto store = program.stores.rbegin(); store != program.stores.rend(); ++store) {
    Clauses wanted;
    if (reads.count(store->buffer) != 0 && !store->is_product &&
        !shares_memory(program, store->buffer)) {
      const Values cell = variables_over(*program.graph, program.buffers[store->buffer].shape);
      wanted = moved(reads.at(store->buffer), cell, store->indices);
    }
    note_reads(program, *store, wanted, reads);
    Store guarded = *store;
    for (const Value clause : wanted) guarded.guard = guarded.guard & clause;
    if (!store->is_product && change_loops(guarded, narrowed).domain != guarded.domain)
      *store = guarded;
  }
  change_loops(program, narrowed);
}

}  // namespace torch_ops
