#include "cuda/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "loops/access.h"
#include "loops/group_stores.h"
#include "loops/long_sums.h"

namespace torch_ops::cuda {
namespace {

bool needs_no_data(Value value) { return value.node().reduce_depth == 0 && !value.node().has_load; }

bool is_host_check(const Store& store) {
  if (!store.is_check()) return false;
  const Values nodes = topological(store.roots());  // which reaches the bounds of its variables
  return std::all_of(nodes.begin(), nodes.end(), needs_no_data);
}

bool are_disjoint(const Plane& a, const Plane& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] && b[axis] && a[axis] != b[axis]) return true;
  }
  return false;
}

// Plain writes to one buffer share a phase only if they cannot meet.
bool conflict(const PlannedStore& a, const PlannedStore& b) {
  if (a.store.is_check() || a.store.buffer != b.store.buffer) return false;
  if (a.store.combine == Combine::Set || (a.write == Write::Atomic && b.write == Write::Atomic)) {
    return false;
  }
  return !are_disjoint(plane_of(a.store.indices), plane_of(b.store.indices));
}

// The group's stores in as few phases as have the same writers and no conflict.
void add_phases(const std::vector<Store>& group, const Variant& variant,
                std::vector<Phase>& phases) {
  const auto first = static_cast<ptrdiff_t>(phases.size());
  for (const Store& store : group) {
    const Values writing = writing_variables(store);
    const bool is_exclusive = store.is_check() || store.combine == Combine::Set ||
                              undetermined(store.indices, writing).empty();
    const bool may_widen = !is_exclusive && variant.compute == TORCH_OPS_FLOAT32 &&
                           !piling_loops(store, writing).empty();
    const PlannedStore planned{store, is_exclusive ? Write::Update : Write::Atomic,
                               store.guard.graph().boolean(true), may_widen};
    const bool on_host = is_host_check(store);
    auto home = std::find_if(phases.begin() + first, phases.end(), [&](const Phase& phase) {
      return phase.checks_on_host == on_host &&
             writing_variables(phase.stores[0].store) == writing &&
             std::none_of(phase.stores.begin(), phase.stores.end(),
                          [&](const PlannedStore& other) { return conflict(other, planned); });
    });
    if (home == phases.end()) home = phases.emplace(home);
    home->checks_on_host = on_host;
    home->stores.push_back(planned);
  }
}

// An assignment must write even where it has no term. A sum does, since it stores after its loops.
void make_assignment(PlannedStore& planned) {
  Store& store = planned.store;
  planned.write = Write::Assign;
  if (writing_variables(store) != store.domain) return;
  store.value = guarded_value(store);
  store.guard = store.guard.graph().boolean(true);
}

// If a buffer's first stores cover it between them they assign; otherwise it is filled first.
void choose_first_writes(const Program& program, std::vector<Phase>& phases) {
  struct History {
    Phase* first_phase = nullptr;
    std::vector<PlannedStore*> stores;
  };
  std::map<int64_t, History> histories;
  for (Phase& phase : phases) {
    for (PlannedStore& planned : phase.stores) {
      if (planned.store.is_check()) continue;
      History& history = histories[planned.store.buffer];
      if (history.stores.empty()) history.first_phase = &phase;
      history.stores.push_back(&planned);
    }
  }
  for (auto& [buffer, history] : histories) {
    const Plane first = plane_of(history.stores[0]->store.indices);
    std::set<Plane> planes;
    std::vector<PlannedStore*> covering;
    for (PlannedStore* planned : history.stores) {
      const Store& store = planned->store;
      const Plane plane = plane_of(store.indices);
      const bool fills = store.combine == Combine::Set ? is_assignment(program, store)
                                                       : fills_plane(program, store);
      if (!fills || !have_same_axes(plane, first)) break;
      if (planes.insert(plane).second) covering.push_back(planned);
    }
    if (plane_count(program.buffers[buffer], first) == static_cast<int64_t>(covering.size())) {
      for (PlannedStore* planned : covering) make_assignment(*planned);
    } else {
      history.first_phase->filled.push_back(buffer);
    }
  }
}

}  // namespace

Values Phase::roots() const {
  Values all;
  for (const PlannedStore& planned : stores) {
    const Values own = planned.store.roots();
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

Values Phase::loads() const {
  return those(topological(roots()), [](Value node) { return node.kind() == Kind::Load; });
}

bool Phase::stores_to(int64_t buffer) const {
  return std::any_of(stores.begin(), stores.end(),
                     [=](const PlannedStore& planned) { return planned.store.buffer == buffer; });
}

bool Phase::has_term_box() const { return spread.empty() || has_uniform_bounds(spread[0]); }

bool is_uniform(Value value) { return value.free_variables().empty() && needs_no_data(value); }

bool has_uniform_bounds(Value variable) {
  return is_uniform(variable[0]) && is_uniform(variable[1]);
}

Values writing_variables(const Store& store) {
  const Values used = those(store.domain, [&](Value v) { return any_uses(store.indices, v); });
  const bool can_sum = !store.is_check() && store.combine != Combine::Set &&
                       std::all_of(used.begin(), used.end(), has_uniform_bounds);
  return can_sum ? used : store.domain;
}

std::vector<Launch> plan_launches(Program& program, const Variant& variant) {
  square_triangles(program);
  std::vector<Phase> phases;
  for (const std::vector<Store>& group : group_stores(program)) add_phases(group, variant, phases);
  choose_first_writes(program, phases);
  for (Phase& phase : phases) assign_loops(program, phase);
  std::vector<Launch> launches = fuse_rows(std::move(phases));
  for (Launch& launch : launches) {
    if (launch.size() == 1) jam(program, variant, launch[0]);
  }
  return launches;
}

}  // namespace torch_ops::cuda
