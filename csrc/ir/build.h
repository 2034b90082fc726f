// Constructors of values. Each checks its operands' types (std::logic_error), folds what it can
// without changing a result, then interns the node. Nothing here promotes or adds a fault.
#pragma once

#include "ir/value.h"

namespace torch_ops {

// The operands must fit the primitive's TypeRule.
Value apply(Prim prim, Values operands);

// On reals, `a * b + c` becomes one Fma, which `settle_rounding` undoes where the last bit matters.
// Differences are not fused: `a * b - a * b` must be 0.
Value operator+(Value a, Value b);
inline Value operator-(Value a, Value b) { return apply(Prim::Sub, {a, b}); }
inline Value operator*(Value a, Value b) { return apply(Prim::Mul, {a, b}); }
inline Value operator/(Value a, Value b) { return apply(Prim::Div, {a, b}); }
inline Value operator-(Value a) { return apply(Prim::Neg, {a}); }
inline Value operator&(Value a, Value b) { return apply(Prim::And, {a, b}); }
inline Value operator|(Value a, Value b) { return apply(Prim::Or, {a, b}); }
inline Value operator~(Value a) { return apply(Prim::Not, {a}); }  // `!` tests for null
inline Value less(Value a, Value b) { return apply(Prim::Less, {a, b}); }
inline Value less_equal(Value a, Value b) { return apply(Prim::LessEqual, {a, b}); }
inline Value equal(Value a, Value b) { return apply(Prim::Equal, {a, b}); }
inline Value not_equal(Value a, Value b) { return apply(Prim::NotEqual, {a, b}); }
inline Value in_range(Value index, Value size) { return apply(Prim::InRange, {index, size}); }
inline Value select(Value condition, Value a, Value b) {
  return apply(Prim::Select, {condition, a, b});
}

// Whether every index lies inside `shape`.
Value in_range(Graph& graph, const Values& indices, const Values& shape);

// A reduction numbers its k-th variable -1 - depth * kVariablesPerDepth - k.
inline constexpr int64_t kVariablesPerDepth = 256;

// `body` (Real or Int) combined over `variables`. An empty domain gives `identity`. Max and Min
// pass on a NaN, and their ties share the gradient over all the variables together.
Value reduce(Combine combine, Value body, Values variables, Order order = Order::Any);
Value identity(Graph& graph, Combine combine, Type type);
Value combine_values(Combine combine, Value a, Value b, Order order);

// `value`, which raises Program::faults[fault] wherever it is used while `failed` holds. A use on
// the side of a Select that is not taken does not count.
Value checked(Value value, Value failed, int64_t fault, const Values& reported);

// `like` with other operands, simplified again. The operands may belong to another graph.
Value rebuild(Graph& graph, Value like, Values operands);

}  // namespace torch_ops
