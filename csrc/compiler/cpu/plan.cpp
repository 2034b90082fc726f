#include "compiler/cpu/plan.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/schedule/access.h"
#include "compiler/schedule/group_stores.h"

namespace torch_ops {

Values Nest::loops() const {
  Values all = outer;
  if (vector) all.push_back(vector);
  all.insert(all.end(), inner.begin(), inner.end());
  return all;
}

void Nest::rewrite(Rewriter& rewriter) {
  for (Store& store : stores) store = transform(store, std::ref(rewriter));
  for (Value& loop : outer) loop = rewriter(loop);
  vector = rewriter(vector);
  for (Value& loop : inner) loop = rewriter(loop);
  for (auto& entry : prefetches) entry.second = rewriter(entry.second);
}

size_t indexed_depth(const Store& store, const Values& loops) {
  size_t depth = loops.size();
  while (!store.is_check() && depth > 0 && !any_uses(store.indices, loops[depth - 1])) --depth;
  return depth;
}

bool sums_in_registers(const Store& store, const Values& loops) {
  return std::all_of(loops.begin(),
                     loops.begin() + static_cast<ptrdiff_t>(indexed_depth(store, loops)),
                     [&store](Value loop) { return any_uses(store.indices, loop); });
}

Value flat_offset(Graph& graph, const Values& indices, const Values& shape) {
  Value offset = graph.integer(0);
  Value stride = graph.integer(1);
  for (size_t axis = indices.size(); axis-- > 0; stride = stride * shape[axis]) {
    offset = offset + indices[axis] * stride;
  }
  return offset;
}

Values body_of(const std::vector<Store>& stores) {
  Values body;
  for (const Store& store : stores) {
    const Values roots = store.roots();
    body.insert(body.end(), roots.begin() + static_cast<ptrdiff_t>(store.domain.size()),
                roots.end());
  }
  return body;
}

Plan plan_loops(const Program& lowered, const Variant& variant) {
  Plan plan{lowered, variant, {}};
  std::vector<Nest> nests;
  for (std::vector<Store>& stores : group_stores(lowered)) {
    nests.push_back(order_loops(plan, std::move(stores)));
  }
  plan.program.stores.clear();
  int64_t buffer = 0;
  for (const auto& stores : stores_by_buffer(lowered)) {
    if (!is_table(lowered, buffer++, stores)) continue;
    for (const Store* store : stores) plan.program.stores.push_back(*store);
  }
  fuse_rows(plan, pack(plan, std::move(nests)));
  keep_values(plan);
  initialize(plan);
  split_loops(plan);
  block_registers(plan);
  prefetch_rows(plan);
  return plan;
}

}  // namespace torch_ops
