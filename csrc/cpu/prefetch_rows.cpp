// Asks early for the rows that the hardware cannot foresee. Prefetching any others only slows it.
#include <algorithm>

#include "cpu/plan.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// In elements: a longer row would leave the cache before its turn.
constexpr int64_t kLongestRow = 1 << 15;
constexpr int64_t kRowsAhead = 8;
constexpr int64_t kElementsAhead = 768;
// In simple instructions: looking ahead computes an index twice.
constexpr int64_t kCheapIndex = 4;

template <class Visit>
void for_each_access(const Nest& nest, const Visit& visit) {
  for (const Store& store : nest.stores) {
    for (const Value load : loads_of(store)) visit(load.integer(), load.operands());
    if (!store.is_check()) visit(store.buffer, store.indices);
  }
}

// Whether the index can be computed in the body of `loops`, with no loop of its own.
bool is_plain(Value index, const Values& loops) {
  const Values& used = index.free_variables();
  return index.node().reduce_depth == 0 &&
         std::all_of(used.begin(), used.end(), [&](Value v) { return contains(loops, v); });
}

std::optional<size_t> busiest(const Region& region) {
  std::optional<size_t> found;
  int64_t most = 0;
  for (size_t position = 0; position < region.nests.size(); ++position) {
    const Nest& nest = region.nests[position];
    const Values loops = nest.loops();
    if (!nest.vector || !is_axis(nest.vector) || loops.size() != (region.is_tiled() ? 2 : 1))
      continue;
    const int64_t own = cost(body_of(nest.stores), [&](Value v) { return v.uses(loops.back()); });
    if (own >= most) std::tie(found, most) = std::pair(position, own + 1);
  }
  return found;
}

// Fused nests take turns to wait for memory and to compute. The two overlap if the busiest nest
// asks for the rows of the others.
void prefetch_for_others(const Program& program, Region& region, size_t busy) {
  Graph& graph = *program.graph;
  Nest& host = region.nests[busy];
  Values element = host.loops();
  element.insert(element.end(), region.rows.begin(), region.rows.end());
  const Value length = host.vector[1];
  const Value next_row = region.is_tiled() ? graph.integer(kTileWidth)
                                           : select(less(graph.integer(kLongestRow), length),
                                                    graph.integer(0), length);

  std::set<int64_t> seen = region.scratch;
  for (size_t position = 0; position < region.nests.size(); ++position) {
    const auto note = [&](int64_t buffer, const Values& indices) {
      const bool streams =
          std::is_permutation(indices.begin(), indices.end(), element.begin(), element.end());
      if (!streams || indices.back() != host.vector || !seen.insert(buffer).second) return;
      const Value here = flat_offset(graph, indices, program.buffers[buffer].shape);
      if (position != busy) host.prefetches[buffer] = position < busy ? here + next_row : here;
    };
    for_each_access(region.nests[position], note);
  }
}

// The loop along which to look ahead of `indices`, and how far.
std::optional<ValueMap> look_ahead(const Region& region, const Nest& nest, const Values& indices) {
  const auto last_used = [&indices](const Values& loops) {
    const auto found = std::find_if(loops.rbegin(), loops.rend(),
                                    [&indices](Value loop) { return any_uses(indices, loop); });
    return found == loops.rend() ? Value() : *found;
  };
  const Value inner = last_used(nest.inner);
  Value outer = last_used(nest.outer);
  if (!outer) outer = last_used(region.rows);
  const bool is_tied = outer && bounds_use(nest.inner, outer);
  const Value loop = outer && !is_tied ? outer : inner;
  if (!loop) return std::nullopt;
  const int64_t distance = inner && loop != inner ? 1 : kRowsAhead;
  return ValueMap{{loop, loop + loop.graph().integer(distance)}};
}

// Rows that data choose, as in `table[ids[i], k]`.
void prefetch_chosen_rows(const Program& program, const Region& region, Nest& nest) {
  Values loops = nest.loops();
  loops.insert(loops.end(), region.rows.begin(), region.rows.end());
  const auto is_known = [&loops](Value index) { return is_plain(index, loops); };
  const auto note = [&](int64_t buffer, const Values& indices) {
    if (indices.size() < 2 || indices.back() != nest.vector) return;
    const Values row(indices.begin(), indices.end() - 1);
    const bool is_chosen =
        std::any_of(row.begin(), row.end(), [](Value index) { return index.node().has_load; });
    if (!is_chosen || any_uses(row, nest.vector) ||
        !std::all_of(row.begin(), row.end(), is_known) || cost(row) > kCheapIndex) {
      return;
    }
    if (const std::optional<ValueMap> ahead = look_ahead(region, nest, row)) {
      // Only the row moves: the vector loop is this one's, even if its bounds differ by row.
      Values element = substitute(row, *ahead);
      element.push_back(nest.vector);
      nest.prefetches[buffer] = flat_offset(*program.graph, element, program.buffers[buffer].shape);
    }
  };
  for_each_access(nest, note);
}

// The access without its boundary, if it reaches new memory at every point of `loops`.
std::optional<Values> as_stream(Values indices, const Values& loops) {
  for (Value& index : indices) {
    while (is_folded_index(index)) index = index[0];
    if (index.node().has_load || !is_plain(index, loops)) return std::nullopt;
  }
  const bool moves =
      std::all_of(loops.begin(), loops.end(), [&](Value loop) { return any_uses(indices, loop); });
  if (!moves || slope(indices.back(), loops.back()) != 1 ||
      any_uses({indices.begin(), indices.end() - 1}, loops.back())) {
    return std::nullopt;
  }
  return indices;
}

std::vector<int64_t> shifts_of(const Values& indices) {
  std::vector<int64_t> shifts;
  for (const Value index : indices) shifts.push_back(Affine(index).constant);
  return shifts;
}

// A stencil reads a tensor along several rows, and the hardware then loses track of the new one.
void prefetch_stencil(const Program& program, const Region& region, Nest& nest) {
  Values loops = region.rows;
  loops.insert(loops.end(), nest.outer.begin(), nest.outer.end());
  loops.push_back(nest.vector);
  std::map<int64_t, Values> leading;
  bool rereads = false;
  const auto note = [&](int64_t buffer, const Values& indices) {
    const std::optional<Values> stream = as_stream(indices, loops);
    if (!stream || region.scratch.count(buffer) != 0) return;
    Values& first = leading.try_emplace(buffer, *stream).first->second;
    rereads |= !std::equal(first.begin(), first.end() - 1, stream->begin());
    if (shifts_of(*stream) > shifts_of(first)) first = *stream;
  };
  for_each_access(nest, note);
  if (!rereads) return;
  nest.prefetch_level = 1;
  Graph& graph = *program.graph;
  for (const auto& [buffer, indices] : leading) {
    nest.prefetches.try_emplace(buffer, flat_offset(graph, indices, program.buffers[buffer].shape) +
                                            graph.integer(kElementsAhead));
  }
}

}  // namespace

void prefetch_rows(Plan& plan) {
  for (Region& region : plan.regions) {
    Nest& first = region.nests[0];
    if (region.nests.size() == 1 && first.vector && first.inner.empty() && !first.is_check()) {
      prefetch_stencil(plan.program, region, first);
    }
    if (const auto busy = busiest(region)) prefetch_for_others(plan.program, region, *busy);
    for (Nest& nest : region.nests) {
      if (nest.vector) prefetch_chosen_rows(plan.program, region, nest);
    }
  }
}

}  // namespace torch_ops
