// Integer values as linear combinations, and what can be proved about them.
#pragma once

#include <map>
#include <optional>

#include "ir/value.h"

namespace torch_ops {

// constant + the sum of coefficient * term, wrapping like all integer arithmetic.
struct Affine {
  std::map<Value, int64_t> terms;
  int64_t constant = 0;

  Affine() = default;
  explicit Affine(Value value) { add(value, 1); }
  Affine& add(Value value, int64_t scale);
  Value value(Graph& graph) const;
};

// The constant c for which `index` is c * variable + something that does not use the variable.
std::optional<int64_t> slope(Value index, Value variable);

// Whether a <= b + margin at every point of the variables' ranges. False means "not proved".
bool always_at_most(Value a, Value b, int64_t margin = 0);

// Whether a boundary maps the index into its axis.
inline bool is_folded_index(Value index) {
  return index.is(Prim::Wrap) || index.is(Prim::Reflect) || index.is(Prim::Replicate);
}

// A variable's trip count, where that is a constant.
std::optional<int64_t> fixed_extent(Value variable);

// Loops of up to this many steps are always written out.
inline constexpr int64_t kTinyExtent = 4;

// Whether the value needs no variable and no tensor, so that a step knows it from its start.
inline bool is_step_constant(Value value) {
  return value.free_variables().empty() && !value.node().has_load && value.node().reduce_depth == 0;
}

// Whether it needs no step either, so that a kernel knows it from the start.
inline bool is_call_constant(Value value) {
  return is_step_constant(value) && !value.node().has_step;
}

// Whether it is the first row or the length of the current tile, in a loop over tiles.
inline bool is_of_tile(Value value) { return value.is(Prim::Opaque) && value.type() == Type::Int; }

// Whether `variable` runs from 0 to a bound that could be a buffer's extent.
bool is_axis(Value variable);

}  // namespace torch_ops
