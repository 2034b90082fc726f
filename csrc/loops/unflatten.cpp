// A view reads x[k // w, k - w * (k // w)], and a view of that reads it at k = i * w + j. Vectors
// would need a division and a gather for each, where neither is needed.
#include <algorithm>
#include <set>
#include <utility>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/polynomial.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/lower.h"
#include "loops/steps/drafts.h"

namespace torch_ops {
namespace {

// Data may lie anywhere in int64, where products wrap.
bool is_index_division(Value node) {
  return (node.is(Prim::FloorDiv) || node.is(Prim::FloorMod) || node.is(Prim::Wrap)) &&
         node.type() == Type::Int && !node.node().has_load && !node.free_variables().empty() &&
         is_call_constant(node[1]) && !(node[1].is_constant() && node[1].integer() <= 0);
}

bool is_never_negative(Value value) {
  return always_at_most(value.graph().integer(0), value) ||
         (value.is(Prim::FloorDiv) && is_never_negative(value[0]) && is_never_negative(value[1]));
}

bool is_small(const Polynomial& polynomial) {
  return std::all_of(polynomial.terms.begin(), polynomial.terms.end(), [](const auto& term) {
    const auto is_wild = [](Value factor) {
      return factor.kind() == Kind::Attribute ||
             (factor.kind() == Kind::Variable && !is_axis(factor));
    };
    return term.second > -INT32_MAX && term.second < INT32_MAX &&
           std::none_of(term.first.begin(), term.first.end(), is_wild);
  });
}

// (q * f + r) // (f * g) is q // g, if 0 <= r < f. Null if no factor of the divisor goes that way.
Value reduced_quotient(Value dividend, Value divisor) {
  Graph& graph = dividend.graph();
  Values factors = factors_of(divisor);
  Polynomial polynomial(dividend);
  if (!std::all_of(factors.begin(), factors.end(), is_never_negative) || !is_small(polynomial)) {
    return {};
  }
  const size_t count = factors.size();
  for (size_t k = 0; k < factors.size();) {
    const auto [quotient, rest] = polynomial.divided(factors[k]);
    const Value remainder = rest.value(graph);
    if (rest.terms.empty() || !in_range(remainder, factors[k]).is_constant(1)) {
      ++k;
      continue;
    }
    polynomial = quotient;
    factors.erase(factors.begin() + static_cast<ptrdiff_t>(std::exchange(k, 0)));
  }
  if (factors.size() == count) return {};
  Value product = graph.integer(1);
  for (const Value factor : factors) product = product * factor;
  return apply(Prim::FloorDiv, {polynomial.value(graph), product});
}

bool has_product(Value node) {
  return std::any_of(node.operands().begin(), node.operands().end(),
                     [](Value operand) { return operand.is(Prim::Mul); });
}

Value simplified(Value old, const Values& operands) {
  if (old.type() != Type::Int || old.node().has_load || old.free_variables().empty()) return {};
  Graph& graph = old.graph();
  const Value node = old.kind() == Kind::Variable ? old : rebuild(graph, old, operands);
  if (node.kind() == Kind::Affine && has_product(node)) return Polynomial(node).value(graph);
  if (!is_index_division(node)) return {};
  const Value quotient = reduced_quotient(node[0], node[1]);
  if (!quotient || node.is(Prim::FloorDiv)) return quotient;
  // A divisor of 0 gives a remainder of 0.
  const bool is_whole = !quotient.is(Prim::FloorDiv) || node[1].is_constant();
  return is_whole ? Polynomial(node[0] - node[1] * quotient).value(graph) : Value();
}

// A factor of the loop's length by which an index that follows the loop is divided.
Value inner_length(const Store& store, Value variable) {
  if (!is_axis(variable) || bounds_a_loop(store, variable)) return {};
  for (const Value node : topological(store.roots(), [=](Value v) { return v.uses(variable); })) {
    if (!node.is(Prim::FloorDiv) || !is_index_division(node) || slope(node[0], variable) != 1) {
      continue;
    }
    for (const Value factor : factors_of(node[1])) {
      // `split_loops` keeps the vectors along a loop with a tiny divisor.
      if (factor.is_constant() ? factor.integer() <= kTinyExtent : !is_never_negative(factor))
        continue;
      const Value outer = exact_quotient(variable[1], factor);
      if (outer && !outer.is_constant(1)) return factor;
    }
  }
  return {};
}

}  // namespace

void unflatten(Program& program) {
  const Values nodes = topological(program.roots());
  if (std::none_of(nodes.begin(), nodes.end(), is_index_division)) return;
  Graph& graph = *program.graph;
  const bool has_recurrence = program.has_recurrence();
  std::set<int64_t> carried;
  for (const Circle& circle : circles_in(program, kTop)) {
    for (const size_t k : circle) carried.insert(program.stores[k].buffer);
  }
  for (bool has_split = true; std::exchange(has_split, false);) {
    rewrite(program, simplified);
    change_loops(program, [&](const Store& store, Value variable) {
      // The loops of a recurrence must stay those of its axes.
      if (carried.count(store.buffer) != 0 || (has_recurrence && contains(store.indices, variable)))
        return store;
      const Value length = inner_length(store, variable);
      if (!length) return store;
      has_split = true;
      const Value outer = graph.variable(graph.integer(0), exact_quotient(variable[1], length));
      const Value inner = graph.variable(graph.integer(0), length);
      return with_loops(store, variable, {outer, inner}, outer * length + inner);
    });
  }
}

}  // namespace torch_ops
