#include <algorithm>

#include "ir/affine.h"
#include "loops/access.h"
#include "loops/nest.h"
#include "loops/passes.h"

namespace torch_ops {
namespace {

constexpr size_t kGroupsSearched = 16;

struct Group {
  std::vector<Store> stores;
  std::unordered_set<Value> nodes;
};

Values indexing_variables(const Store& store) {
  Values used;
  std::copy_if(store.domain.begin(), store.domain.end(), std::back_inserter(used),
               [&store](Value variable) { return any_uses(store.indices, variable); });
  return used;
}

bool is_at_edge(const Store& store) {
  return !store.is_check() && !store.guard.is_constant(1) &&
         std::any_of(store.indices.begin(), store.indices.end(), is_folded_index);
}

// Stores that sum along different axes want different loop orders, so they only go together when
// that saves arithmetic or a pass over memory.
bool gains_from(const Target& target, const Group& group, const Store& store, const Values& nodes) {
  if (store.is_check() || indexing_variables(store) == indexing_variables(group.stores[0]))
    return true;
  int64_t saved = 0;
  for (const Value node : nodes) {
    if (group.nodes.count(node) == 0) continue;
    const size_t unused =
        store.domain.size() - std::min(store.domain.size(), node.free_variables().size());
    if (unused == 0 && node.kind() == Kind::Load) return true;
    if (unused == 0 || (unused == 1 && node.free_variables().size() > 1)) saved += own_cost(node);
  }
  return target.is_worth_storing(saved, Storage::Register);
}

bool may_join(const Program& program, const Group& group, const Store& store) {
  const Store& first = group.stores[0];
  if (first.is_product || store.is_product || first.domain != store.domain ||
      first.is_check() != store.is_check() || is_at_edge(first) != is_at_edge(store)) {
    return false;
  }
  // A sum with a fixed order dictates how the loops are arranged.
  if ((first.has_fixed_order() || store.has_fixed_order()) &&
      (first.order != store.order || indexing_variables(first) != indexing_variables(store))) {
    return false;
  }
  // A store that fills its plane would lose that advantage beside one that overlaps it.
  return std::all_of(group.stores.begin(), group.stores.end(), [&](const Store& other) {
    if (other.buffer != store.buffer) return true;
    if (!fills_plane(program, other)) return !fills_plane(program, store);
    return fills_plane(program, store) && plane_of(other.indices) != plane_of(store.indices) &&
           have_same_axes(plane_of(other.indices), plane_of(store.indices));
  });
}

std::vector<Store> in_grouping_order(const Program& program) {
  std::vector<Store> stores = program.stores;
  // A buffer's first stores should be the ones that fill it.
  for (auto run = stores.begin(); run != stores.end();) {
    const auto end = std::find_if(run, stores.end(), [&](const Store& s) {
      return s.buffer != run->buffer || s.scope != run->scope;
    });
    std::stable_partition(run, end, [&](const Store& s) { return fills_plane(program, s); });
    run = end;
  }
  // Nothing waits for an output, and between temporaries it could keep their nests apart.
  for (auto run = stores.begin(); run != stores.end();) {
    const auto end =
        std::find_if(run, stores.end(), [&](const Store& s) { return s.scope != run->scope; });
    std::stable_partition(run, end, [&](const Store& store) {
      return store.is_check() || program.buffers[store.buffer].role != Role::Output;
    });
    run = end;
  }
  return stores;
}

}  // namespace

void group_stores(Tree& tree) {
  Program& program = tree.program;
  std::vector<bool> tables;
  for (const auto& stores : stores_by_buffer(program)) {
    tables.push_back(is_table(program, static_cast<int64_t>(tables.size()), stores));
  }
  std::vector<Group> groups;
  std::vector<size_t> ready_at(program.buffers.size(), 0);  // the first group that may load it
  size_t first_open = 0;  // no store moves up past a check, or into another scope

  for (const Store& store : in_grouping_order(program)) {
    if (!store.is_check() && tables[store.buffer]) continue;
    const Values nodes = topological(store.roots());
    if (!groups.empty() && groups.back().stores[0].scope != store.scope) first_open = groups.size();
    size_t position =
        std::max(first_open, groups.size() - std::min(groups.size(), kGroupsSearched));
    if (!store.is_check() && ready_at[store.buffer] > 0) {
      position = std::max(position, ready_at[store.buffer] - 1);
    }
    for (const Value node : nodes) {
      if (node.kind() == Kind::Load) position = std::max(position, ready_at[node.integer()]);
    }
    while (position < groups.size() && !(may_join(program, groups[position], store) &&
                                         gains_from(tree.target, groups[position], store, nodes))) {
      ++position;
    }
    if (position == groups.size()) groups.emplace_back();
    groups[position].stores.push_back(store);
    groups[position].nodes.insert(nodes.begin(), nodes.end());
    if (store.is_check()) {
      first_open = position;
    } else {
      ready_at[store.buffer] = position + 1;
    }
  }

  for (const Group& group : groups) {
    if (const Store& first = group.stores[0]; first.is_product) {
      tree.body.push_back({MatrixProduct{}, first.domain, {{as_write(first)}}, first.scope});
      continue;
    }
    Nest nest;
    nest.outer = group.stores[0].domain;
    nest.scope = group.stores[0].scope;
    for (const Store& store : group.stores) {
      nest.leaves.push_back(store.is_check()
                                ? Statement{Check{store.guard, store.fault, store.indices}}
                                : Statement{as_write(store)});
    }
    tree.body.push_back(nest.phase());
  }
  const auto is_moved = [&](const Store& s) { return s.is_check() || !tables[s.buffer]; };
  std::vector<Store>& stores = program.stores;
  stores.erase(std::remove_if(stores.begin(), stores.end(), is_moved), stores.end());
}

}  // namespace torch_ops
