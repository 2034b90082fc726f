// x[i // 2] becomes x[q] at i = 2 q and again at i = 2 q + 1, so that vectors need no gather.
#include <algorithm>
#include <numeric>

#include "cpu/plan.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

constexpr size_t kMostCopiedNodes = 4096;

void split_if_divided(Nest& nest, Value& loop) {
  if (nest.is_check() || !is_axis(loop) || bounds_use(nest.stores[0].domain, loop)) return;
  const Values nodes = topological(body_of(nest.stores), [=](Value v) { return v.uses(loop); });
  int64_t factor = 1;
  for (const Value node : nodes) factor = std::lcm(factor, short_divisor(node, loop).value_or(1));
  if (factor > 1 && factor <= kLongestStep && nodes.size() * factor <= kMostCopiedNodes) {
    jam(nest, loop, factor);
  }
}

}  // namespace

void jam(Nest& nest, Value& loop, int64_t factor) {
  Graph& graph = loop.graph();
  const Value step = graph.integer(factor);
  const Value groups = apply(Prim::FloorDiv, {loop[1] + graph.integer(factor - 1), step});
  const Value group = graph.numbered_variable(loop.integer(), graph.integer(0), groups);
  std::vector<Store> copies;
  for (int64_t member = 0; member < factor; ++member) {
    const Value point = step * group + graph.integer(member);
    for (Store store : nest.stores) {
      Values domain = store.domain;
      std::replace(domain.begin(), domain.end(), loop, group);
      store = substitute(store, {{loop, point}});
      store.domain = std::move(domain);
      store.guard = store.guard & in_range(point, loop[1]);
      copies.push_back(std::move(store));
    }
  }
  nest.stores = summed_by_place(copies);
  loop = group;
}

void split_loops(Plan& plan) {
  for (Region& region : plan.regions) {
    if (region.is_tiled()) continue;
    for (Nest& nest : region.nests) {
      if (nest.vector && !nest.is_ordered(nest.vector)) split_if_divided(nest, nest.vector);
    }
    if (region.nests.size() > 1) continue;
    for (Value& row : region.rows) split_if_divided(region.nests[0], row);
  }
}

}  // namespace torch_ops
