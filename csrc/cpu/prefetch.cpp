// The hardware follows one row of a tensor by itself, and prefetching that only slows it. It needs
// help where data choose the row, where a stencil reads several, and where another phase will want
// the row.
#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops::cpu {
namespace {

constexpr int64_t kRowsAhead = 8;
constexpr int64_t kElementsAhead = 768;

// The accesses to one buffer that run along a vector loop.
struct Stream {
  Values indices;          // of the one that is furthest ahead
  bool is_chosen = false;  // data choose its row
  bool has_several_rows = false;
};

std::vector<int64_t> shifts_of(const Values& indices) {
  std::vector<int64_t> shifts;
  for (const Value index : indices) shifts.push_back(Affine(index).constant);
  return shifts;
}

// The access without its boundary, if it is contiguous and moves on to new memory, and can be
// found within `loops` for less than it would cost to keep.
std::optional<Stream> as_stream(const Tree& tree, Values indices, Value vector,
                                const Values& loops) {
  for (Value& index : indices) {
    while (is_folded_index(index)) index = index[0];
    const Values& used = index.free_variables();
    if (index.node().reduce_depth > 0 ||
        !std::all_of(used.begin(), used.end(), [&](Value v) { return contains(loops, v); })) {
      return std::nullopt;
    }
  }
  if (indices.empty() || slope(indices.back(), vector) != 1) return std::nullopt;
  const Values row(indices.begin(), indices.end() - 1);
  const bool is_chosen =
      std::any_of(row.begin(), row.end(), [](Value index) { return index.node().has_load; });
  const bool moves = is_chosen ? !tree.target.is_worth_storing(cost(row), Storage::Row)
                               : std::all_of(loops.begin(), loops.end(),
                                             [&](Value loop) { return any_uses(indices, loop); });
  if (!moves || any_uses(row, vector)) return std::nullopt;
  return Stream{indices, is_chosen};
}

// The streams of `nest` as they would run in the loops of `host`.
std::map<int64_t, Stream> streams_of(const Tree& tree, const Statement& tasks, const Nest& nest,
                                     const Nest& host) {
  const Values loops = joined(tasks.variables, host.loops());
  const std::set<int64_t> scratch = scratch_of(tasks);
  std::map<int64_t, Stream> streams;
  for (const auto& [buffer, footprint] : footprints_of({nest})) {
    for (const Values& indices : footprint.indices) {
      const std::optional<Stream> next = as_stream(tree, indices, host.vector(), loops);
      if (!next || scratch.count(buffer) != 0) continue;
      Stream& stream = streams.try_emplace(buffer, *next).first->second;
      const Values& first = stream.indices;
      stream.has_several_rows |= !std::equal(first.begin(), first.end() - 1, next->indices.begin());
      if (std::pair(next->is_chosen, shifts_of(next->indices)) >
          std::pair(stream.is_chosen, shifts_of(first))) {
        std::tie(stream.indices, stream.is_chosen) = std::pair(next->indices, next->is_chosen);
      }
    }
  }
  return streams;
}

void ask(const Tree& tree, Nest& nest, int64_t buffer, const Values& indices, Value ahead,
         int cache) {
  const Value here = flat_offset(*tree.program.graph, indices, tree.program.buffers[buffer].shape);
  nest.leaves.push_back({Prefetch{buffer, here + ahead, cache}});
}

// The element in a row that is soon to come.
Values in_later_row(const Values& rows, const Nest& nest, const Values& indices) {
  const Values row(indices.begin(), indices.end() - 1);
  const auto last_used = [&row](const Values& loops) {
    const Values used = those(loops, [&row](Value loop) { return any_uses(row, loop); });
    return used.empty() ? Value() : used.back();
  };
  const Value inner = last_used(nest.inner);
  const Value outer = last_used(joined(rows, nest.outer));
  const Value loop = outer && !bounds_use(nest.inner, outer) ? outer : inner;
  if (!loop) return indices;
  const int64_t distance = inner && loop != inner ? 1 : kRowsAhead;
  // Only the row moves: the vector loop is this one's, even if its bounds differ by row.
  return joined(substitute(row, {{loop, loop + loop.graph().integer(distance)}}), {indices.back()});
}

void ask_for_own(const Tree& tree, const Statement& tasks, Nest& nest, bool is_alone) {
  Graph& graph = *tree.program.graph;
  const std::map<int64_t, Stream> streams = streams_of(tree, tasks, nest, nest);
  const bool is_stencil = is_alone && nest.inner.empty() &&
                          std::any_of(streams.begin(), streams.end(), [](const auto& entry) {
                            return entry.second.has_several_rows && !entry.second.is_chosen;
                          });
  for (const auto& [buffer, stream] : streams) {
    if (stream.is_chosen) {
      const Values later = in_later_row(tasks.variables, nest, stream.indices);
      if (later != stream.indices) ask(tree, nest, buffer, later, graph.integer(0), 2);
    } else if (is_stencil) {
      ask(tree, nest, buffer, stream.indices, graph.integer(kElementsAhead), 1);
    }
  }
}

// Fused phases take turns to wait for memory and to compute. The two overlap if the busiest one
// asks for the rows of the others.
void ask_for_others(const Tree& tree, const Statement& statement, std::vector<Nest>& nests) {
  Graph& graph = *tree.program.graph;
  const Tasks& tasks = *statement.as<Tasks>();
  Nest* host = nullptr;
  int64_t most = -1;
  for (Nest& nest : nests) {
    const Values loops = nest.loops();
    if (!nest.vector() || !is_axis(nest.vector()) || loops.size() != (tasks.tiled ? 2 : 1))
      continue;
    const int64_t own = cost(values_in(nest.leaves), [&](Value v) { return v.uses(loops.back()); });
    if (own > most) std::tie(host, most) = std::pair(&nest, own);
  }
  if (host == nullptr) return;
  // A longer row would leave the cache before its turn.
  const Value longest = graph.integer(tree.target.second_cache / 16);
  const Value length = host->vector()[1];
  const Value next_row = tasks.tiled ? graph.integer(tasks.longest_tile)
                                     : select(less(longest, length), graph.integer(0), length);
  std::set<int64_t> seen;
  for (const Nest& nest : nests) {
    for (const auto& [buffer, stream] : streams_of(tree, statement, nest, *host)) {
      if (stream.is_chosen || !seen.insert(buffer).second || &nest == host) continue;
      ask(tree, *host, buffer, stream.indices, &nest < host ? next_row : graph.integer(0), 2);
    }
  }
}

}  // namespace

void prefetch(Tree& tree) {
  edit_tasks(tree, [&tree](Statement& tasks, std::vector<Nest>& nests) {
    if (runs_steps(tasks) || tasks.as<Tasks>()->skew) return;  // their rows are in the cache
    if (nests.size() > 1) ask_for_others(tree, tasks, nests);
    for (Nest& nest : nests) {
      if (nest.vector() && !nest.is_check()) ask_for_own(tree, tasks, nest, nests.size() == 1);
    }
  });
}

}  // namespace torch_ops::cpu
