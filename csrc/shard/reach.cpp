#include "shard/reach.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "loops/footprint.h"

namespace torch_ops::shard {
namespace {

bool share_a_size(Value a, Value b) {
  const Values others = topological({b});
  const Values own = topological({a});
  return std::any_of(own.begin(), own.end(), [&](Value node) {
    return node.kind() == Kind::Size && contains(others, node);
  });
}

// `i + n - 1` wraps as `i - 1` does.
Value without_periods(Value index, Value extent) {
  const Affine period(extent);
  if (period.terms.empty()) return index;
  const auto [term, coefficient] = *period.terms.begin();
  Affine sum(index);
  const int64_t count = sum.terms.count(term) != 0 ? sum.terms[term] / coefficient : 0;
  return sum.add(extent, -count).value(index.graph());
}

// The index under a symmetric boundary, as formula/boundary.cpp writes that.
Value under_mirror(Value index, Value extent) {
  if (!index.is(Prim::Minimum)) return {};
  const Value period = extent + extent;
  const bool is_mirror = index[0] + index[1] == period - index.graph().integer(1);
  return is_mirror && index[0].is(Prim::Wrap) && index[0][1] == period ? index[0][0] : Value();
}

std::optional<Reach> unfolded(Value index, Value extent) {
  const Value always = index.graph().boolean(true);
  if ((index.is(Prim::Wrap) || index.is(Prim::FloorMod)) && index[1] == extent) {
    const Value plain = without_periods(index[0], extent);
    return Reach{plain, plain, always, true, false};
  }
  const bool is_folded = is_folded_index(index) && index[1] == extent;
  if (const Value plain = is_folded ? index[0] : under_mirror(index, extent)) {
    return Reach{plain, index, always, false, true};
  }
  if (!index.is(Prim::Select)) return Reach{index, index, in_range(index, extent)};
  const std::optional<Reach> low = unfolded(index[1], extent), high = unfolded(index[2], extent);
  if (!low || !high || low->plain != high->plain) return std::nullopt;
  return Reach{low->plain, select(index[0], low->position, high->position),
               select(index[0], low->exists, high->exists), low->wraps || high->wraps,
               low->mirrors || high->mirrors};
}

}  // namespace

// Any choice of the variable gives right results. The one that is about as long as the axis gives
// thin halos.
std::optional<Reach> reach_of(Value index, Value extent) {
  std::optional<Reach> reach = unfolded(index, extent);
  if (!reach) return std::nullopt;
  int best = -1;
  for (const auto& [term, coefficient] : Affine(reach->plain).terms) {
    if (term.kind() != Kind::Variable || coefficient != 1 || !is_axis(term)) continue;
    const bool is_as_long = term[1] == extent || share_a_size(term[1], extent);
    const bool is_of_store = term.integer() >= 0;
    if (const int rank = 2 * int{is_as_long} + int{is_of_store}; rank > best) {
      best = rank;
      reach->variable = term;
    }
  }
  if (!reach->variable) return std::nullopt;
  const auto offsets = interval_of(reach->plain - reach->variable, is_call_constant);
  if (!offsets || share_a_size(offsets->lowest, extent) || share_a_size(offsets->highest, extent)) {
    return std::nullopt;
  }
  reach->lowest = offsets->lowest;
  reach->highest = offsets->highest;
  return reach;
}

}  // namespace torch_ops::shard
