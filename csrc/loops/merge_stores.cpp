#include <algorithm>
#include <set>

#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

bool has_plain_indices(const Store& store) {
  return std::all_of(store.indices.begin(), store.indices.end(), [](Value index) {
    return index.is_constant() || index.kind() == Kind::Variable || index.kind() == Kind::Step;
  });
}

bool assigns_distinct_planes(const Program& program, const std::vector<const Store*>& stores) {
  std::set<Plane> planes;
  return std::all_of(stores.begin(), stores.end(), [&](const Store* store) {
    const Plane plane = plane_of(store->indices);
    return !store->is_product && is_assignment(program, *store) &&
           have_same_axes(plane, plane_of(stores[0]->indices)) && planes.insert(plane).second;
  });
}

}  // namespace

std::vector<Store> summed_by_place(const Program& program, const std::vector<Store>& stores) {
  std::vector<Store> merged;
  std::map<std::tuple<int64_t, int64_t, Values, Values>, size_t> places;
  for (const Store& store : stores) {
    if (store.is_product) {
      merged.push_back(store);
      continue;
    }
    const auto [place, is_new] =
        places.try_emplace({store.buffer, store.scope, store.domain, store.indices}, merged.size());
    if (is_new || store.is_check() || store.combine == Combine::Set) {
      merged.push_back(store);
      continue;
    }
    Store& total = merged[place->second];
    if (total.guard == store.guard) {
      total.value = combine_values(store.combine, total.value, store.value, store.order);
      continue;
    }
    // The guard stays outside the sum, so that a product still fuses where the guard folds away.
    const Value before = guarded_value(total);
    total.value = select(store.guard,
                         combine_values(store.combine, before, store.value, store.order), before);
    // Only a scatter gains from knowing that no term is there.
    const bool may_drop_guard = has_plain_indices(store) && !adds_while_loop_reads(program, store);
    total.guard = may_drop_guard ? store.guard.graph().boolean(true) : total.guard | store.guard;
  }
  return merged;
}

void merge_stores(Program& program) {
  program.stores = summed_by_place(program, program.stores);
  std::vector<bool> is_assigned;
  for (const auto& stores : stores_by_buffer(program)) {
    is_assigned.push_back(assigns_distinct_planes(program, stores));
  }
  for (Store& store : program.stores) {
    if (store.is_check() || !is_assigned[store.buffer]) continue;
    store.value = guarded_value(store);
    store.guard = program.graph->boolean(true);
    store.combine = Combine::Set;
  }
}

}  // namespace torch_ops
