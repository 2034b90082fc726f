#include "loops/long_sums.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops {
namespace {

// Several stores may add to one element, so each may only take a part of a run.
constexpr int64_t kShortSum = kTermsPerRun / 2;
// Where data decide how long a loop is, it is taken to have this many steps or more, and all the
// loops together this many points. So a small buffer is always ready for a long sum.
constexpr int64_t kLeastGuessedExtent = 16;
constexpr int64_t kLeastGuessedPoints = 1 << 20;

// The rows of a ragged tensor usually share out its longest axis.
Value guessed_extent(const Program& program, Value variable, const ValueMap& extents) {
  Graph& graph = *program.graph;
  const auto larger = [](Value a, Value b) { return apply(Prim::Maximum, {a, b}); };
  Value share = graph.integer(0);
  for (size_t k = 0; k < program.sizes.size(); ++k) {
    share = larger(share, graph.size(static_cast<int64_t>(k)));
  }
  for (const Value row : variable.free_variables()) {
    if (extents.count(row) != 0) share = apply(Prim::FloorDiv, {share, extents.at(row)});
  }
  return larger(share, graph.integer(kLeastGuessedExtent));
}

Value at_middle_step(Value value) {
  if (!value.node().has_step) return value;
  return Rewriter(value.graph(), [](Value old, const Values&) {
    if (old.kind() == Kind::Variable) return old;
    return old.kind() == Kind::Step ? apply(Prim::FloorDiv, {old[1], old.graph().integer(2)})
                                    : Value();
  })(value);
}

// Gives the extents, and whether data decide any.
std::pair<Values, bool> measure(const Program& program, const Values& loops) {
  ValueMap middles;  // a loop whose bounds vary has about the length that it has there
  ValueMap extents;
  Values all;
  bool is_guess = false;
  for (const Value loop : loops) {
    Values ends = substitute({loop[0], unguarded_end(loop)}, middles);
    for (Value& end : ends) end = at_middle_step(end);
    Value extent = ends[1] - ends[0];
    if (!is_call_constant(extent)) {
      extent = guessed_extent(program, loop, extents);
      is_guess = true;
    } else if (is_call_constant(ends[0])) {
      middles[loop] = ends[0] + apply(Prim::FloorDiv, {extent, program.graph->integer(2)});
    }
    all.push_back(extents[loop] = extent);
  }
  return {all, is_guess};
}

}  // namespace

bool folds_only_at_edges(Value index) {
  if (!is_folded_index(index) || index.node().has_load) return false;
  const Values& variables = index[0].free_variables();
  return std::any_of(variables.begin(), variables.end(), [index](Value variable) {
    return (variable[1] - variable[0] - index[1]).is_constant();
  });
}

Values piling_loops(const Store& store, const Values& loops) {
  if (store.combine != Combine::Add || store.value.type() != Type::Real) {
    return {};
  }
  Values indices = store.indices;
  for (Value& index : indices) {
    if (folds_only_at_edges(index)) index = index[0];
    index = at_middle_step(index);
  }
  Values piling;
  int64_t terms = 1;
  for (const Value loop : carrying_loops(indices, loops)) {
    const int64_t extent = std::max<int64_t>(fixed_extent(loop).value_or(INT64_MAX), 1);
    if (extent <= kShortSum / terms) {
      terms *= extent;
    } else {
      piling.push_back(loop);
    }
  }
  return carrying_loops(indices, piling);
}

Values guessed_extents(const Program& program, const Values& loops) {
  return measure(program, loops).first;
}

Estimate point_count(const Program& program, const Values& loops) {
  const auto [extents, is_guess] = measure(program, loops);
  Estimate count = {{1, extents}};
  if (is_guess) count.push_back({kLeastGuessedPoints, {}});
  return count;
}

}  // namespace torch_ops
