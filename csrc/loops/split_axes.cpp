// The loop over i in x[i] / scale[i // 128] becomes loops over q and r < 128, with i = 128 q + r.
// Vectors then need no division and no gather.
#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// A shorter piece would not fill a vector.
constexpr int64_t kShortestPiece = 16;

// The greatest constant that divides the variable; 0 if the loop must stay whole.
int64_t piece_length(const Store& store, Value variable) {
  if (!is_axis(variable) || is_ordered(store, variable) || bounds_a_loop(store, variable)) return 0;
  int64_t longest = 0;
  for (const Value node : topological(store.roots(), [=](Value v) { return v.uses(variable); })) {
    const bool divides = (node.is(Prim::FloorDiv) || node.is(Prim::FloorMod)) &&
                         node[0] == variable && node[1].is_constant();
    if (divides && node[1].integer() <= INT16_MAX) longest = std::max(longest, node[1].integer());
  }
  return longest;
}

Store split(const Store& store, Value variable, Value length) {
  Graph& graph = variable.graph();
  const Value zero = graph.integer(0);
  const Value pieces = apply(Prim::FloorDiv, {variable[1] + length - graph.integer(1), length});
  const Value piece = graph.variable(zero, pieces);
  const Value offset = graph.variable(zero, length);
  const Value point = length * piece + offset;
  Store result = with_loops(store, variable, {piece, offset}, point);
  // A check that is the same all through a piece needs only the piece's first point.
  if (store.is_check() && !result.guard.uses(offset) && !any_uses(result.indices, offset)) {
    return substitute(result, {{offset, zero}});
  }
  result.guard = result.guard & in_range(point, variable[1]);
  return result;
}

}  // namespace

void split_axes(Program& program) {
  change_loops(program, [](const Store& store, Value variable) {
    const int64_t length = piece_length(store, variable);
    if (length < kShortestPiece) return store;
    return split(store, variable, variable.graph().integer(length));
  });
}

}  // namespace torch_ops
