// Where the results of products go, and in which dtypes.
#include <algorithm>

#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/products/products.h"

namespace torch_ops {
namespace {

constexpr int64_t kShortestRun = 128;

// The product that an output merely copies, if that is all that happens to its result.
Store* product_behind(Program& program, int64_t output) {
  const auto stores = stores_by_buffer(program);
  const std::optional<int64_t> source = only_copied_by(program, output, stores[output]);
  if (!source || stores[*source].size() != 1) return nullptr;
  Store& store = program.stores[stores[*source][0] - program.stores.data()];
  return store.is_product && store.scope == kTop && fills_plane(program, store) ? &store : nullptr;
}

}  // namespace

// The library cannot add to a float64 total. So the first run of steps adds to the buffer itself,
// each later run to a copy of its own, and the copies are summed at the end.
void sum_products_in_runs(Program& program) {
  Graph& graph = *program.graph;
  const Value one = graph.integer(1);
  std::map<std::pair<int64_t, int64_t>, int64_t> copies;  // by buffer and scope
  for (size_t k = 0, end = program.stores.size(); k < end; ++k) {
    Store later = program.stores[k];
    if (!later.is_product || shares_memory(program, later.buffer)) continue;
    const std::vector<int64_t> loops = piling_steps(program, later);
    if (loops.empty()) continue;
    Value count = one;
    Value turn = graph.integer(0);
    for (const int64_t loop : loops) {
      turn = turn + count * program.loops[loop].step;
      count = count * apply(Prim::Maximum, {program.loops[loop].count(), one});
    }
    const Value root = apply(Prim::ToInt, {apply(Prim::Sqrt, {apply(Prim::ToReal, {count})})});
    const Value length = apply(Prim::Maximum, {root, graph.integer(kShortestRun)});
    const Value runs = apply(Prim::FloorDiv, {count - one, length});

    const Buffer total = program.buffers[later.buffer];
    const Values shape = joined({runs}, total.shape);
    const auto [entry, is_new] = copies.try_emplace({later.buffer, later.scope});
    if (is_new || program.buffers[entry->second].shape != shape) {
      entry->second =
          program.add_buffer({"runs_of_" + total.name, Role::Temporary, Type::Real, shape});
      program.buffers.back().scope = total.scope;
      const Values cell = variables_over(graph, shape);
      Store sum{cell,
                later.buffer,
                {cell.begin() + 1, cell.end()},
                program.load(entry->second, cell),
                graph.boolean(true)};
      sum.scope = total.scope;
      program.stores.push_back(std::move(sum));
    }
    program.stores[k].guard = less(turn, length);
    later.guard = less_equal(length, turn);
    later.buffer = entry->second;
    later.indices.insert(later.indices.begin(), apply(Prim::FloorDiv, {turn, length}) - one);
    program.stores.push_back(std::move(later));
  }
  if (!copies.empty()) derive_attributes(program);
}

// The library multiplies half-precision matrices faster, but only into a result of their dtype.
// For any other result it would convert them again at every step or tile.
void choose_product_dtypes(Program& program, const Variant& variant) {
  const auto dtype_of = [&](int64_t buffer) { return stored_dtype(program, variant, buffer); };
  const auto has_one_dtype = [&](const Store& product, int64_t result) {
    return dtype_of(product.value[0].integer()) == dtype_of(result) &&
           dtype_of(product.value[1].integer()) == dtype_of(result);
  };
  for (const int64_t output : program.buffers_with(Role::Output)) {
    const Store* product = product_behind(program, output);
    if (product != nullptr && has_one_dtype(*product, output))
      retarget(program, product->buffer, output);
  }

  std::map<int64_t, int64_t> widened;
  const auto wide = [&](Value load) {
    const int64_t id = load.integer();
    if (dtype_of(id) == variant.compute || program.buffers[id].role != Role::Input) return load;
    const auto [entry, is_new] = widened.try_emplace(id);
    if (is_new) {
      const Buffer narrow = program.buffers[id];
      entry->second =
          program.add_buffer({narrow.name + "_wide", Role::Temporary, Type::Real, narrow.shape});
      const Values cell = variables_over(*program.graph, narrow.shape);
      program.stores.push_back(program.assignment(entry->second, cell, program.load(id, cell)));
    }
    return program.load(entry->second, load.operands());
  };
  for (size_t k = 0, end = program.stores.size(); k < end; ++k) {
    const Store store = program.stores[k];
    if (!store.is_product || has_one_dtype(store, store.buffer)) continue;
    const Value left = wide(store.value[0]);
    const Value value = left * wide(store.value[1]);
    program.stores[k].value = value;
  }
}

}  // namespace torch_ops
