#include "cpu/plan.h"

#include <algorithm>

#include "ir/build.h"
#include "loops/access.h"
#include "loops/group_stores.h"

namespace torch_ops {
namespace {

void make_regions(Plan& plan) {
  std::vector<Nest> nests;
  for (std::vector<Store>& stores : group_stores(plan.program)) {
    nests.push_back(order_loops(plan, std::move(stores)));
  }
  std::vector<Store> tables;
  int64_t buffer = 0;
  for (const auto& stores : stores_by_buffer(plan.program)) {
    if (!is_table(plan.program, buffer++, stores)) continue;
    for (const Store* store : stores) tables.push_back(*store);
  }
  plan.program.stores = std::move(tables);
  fuse_rows(plan, pack(plan, std::move(nests)));
  fuse_columns(plan);
  make_tasks(plan);
}

bool holds_pairs_by_row(const Plan& plan) {
  return std::all_of(plan.pairs.begin(), plan.pairs.end(), [&plan](int64_t buffer) {
    return plan.program.buffers[buffer].shape.size() == 1;
  });
}

}  // namespace

Values Region::stored_shape(const Program& program, int64_t buffer) const {
  // The gap keeps the rows of a tile out of each other's cache sets.
  constexpr int64_t kGap = 16;
  Values shape = program.buffers[buffer].shape;
  if (is_tiled() && scratch.count(buffer) != 0)
    shape.back() = program.graph->integer(kTileWidth + kGap);
  return shape;
}

Values Nest::loops() const {
  Values all = outer;
  if (vector) all.push_back(vector);
  all.insert(all.end(), inner.begin(), inner.end());
  return all;
}

bool Nest::is_ordered(Value loop) const {
  return stores[0].has_fixed_order() && !any_uses(stores[0].indices, loop);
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

Values writing_loops(const Store& store, Values loops) {
  loops.resize(indexed_depth(store, loops));
  return loops;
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
  Program program = lowered;
  stage_invariants(program);
  Plan plan{program, variant, {}, {}};
  stage_pairs(plan);
  make_regions(plan);
  if (!holds_pairs_by_row(plan)) {
    plan = {program, variant, {}, {}};
    make_regions(plan);
  }
  keep_values(plan);
  initialize(plan);
  split_loops(plan);
  block_registers(plan);
  find_long_sums(plan);
  prefetch_rows(plan);
  return plan;
}

}  // namespace torch_ops
