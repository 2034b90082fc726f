// A loop whose bounds use another cannot be unrolled in a store, inverted, or run with the other in
// lanes. A window does not need such bounds: its position can move into the indices.
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/change_loops.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// Beyond this, the ends of an axis may cut off most of a window, and so save most of its work.
constexpr int64_t kLongestCutWindow = 32;

// The bound, or those that `cut` chooses it from.
Values candidates(Value bound, Prim cut) {
  return bound.is(cut) ? bound.operands() : Values{bound};
}

// Whether `point`, which lies between `begin` and `end`, is also within the loop's other bounds.
Value is_inside(Value point, Value variable, Value begin, Value end) {
  const auto other = [](Value bound, Value own) {
    return bound == own ? Value() : bound[bound[0] == own ? 1 : 0];
  };
  const Value low = other(variable[0], begin);
  const Value high = other(variable[1], end);
  if (!low || !high) return low ? less_equal(low, point) : less(point, high);
  // As a range, the test disappears in a loop's interior.
  return low.is_constant(0) ? in_range(point, high) : less_equal(low, point) & less(point, high);
}

Store rebased(const Store& store, Value variable) {
  Graph& graph = variable.graph();
  for (const Value begin : candidates(variable[0], Prim::Maximum)) {
    for (const Value end : candidates(variable[1], Prim::Minimum)) {
      const Value length = end - begin;
      const bool slides =
          (begin.node().has_step || !begin.free_variables().empty()) && !begin.node().has_load;
      const bool is_whole = begin == variable[0] && end == variable[1];
      // The zeros that stand for a cut would move the terms of a sum whose order is fixed.
      const bool may_pad = length.is_constant() && length.integer() <= kLongestCutWindow &&
                           !is_ordered(store, variable);
      if (!slides || !is_call_constant(length) || !(is_whole || may_pad)) continue;

      const Value step = graph.variable(graph.integer(0), length);
      const Value point = begin + step;
      Store result = with_loops(store, variable, {step}, point);
      if (!is_whole) result.guard = result.guard & is_inside(point, variable, begin, end);
      return result;
    }
  }
  return store;
}

}  // namespace

void rebase_windows(Program& program) { change_loops(program, rebased); }

}  // namespace torch_ops
