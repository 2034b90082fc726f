#include "loops/residuals.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/steps/steps.h"

namespace torch_ops {
namespace {

bool is_result_of(const Program& program, const Store& store, bool of_gradient) {
  if (store.is_check()) return !of_gradient;
  const Buffer& buffer = program.buffers[store.buffer];
  return buffer.role == Role::Output && buffer.is_gradient == of_gradient;
}

// The buffers that one half loads, apart from those that it needs only for one that `ends` there.
std::set<int64_t> loaded_by(const Program& program, bool of_gradient,
                            const std::function<bool(int64_t)>& ends) {
  std::set<int64_t> loaded;
  std::set<int64_t> computed;  // memory
  std::vector<bool> is_seen(program.stores.size());
  for (bool has_news = true; std::exchange(has_news, false);) {
    for (size_t k = is_seen.size(); k-- > 0;) {
      const Store& store = program.stores[k];
      const bool is_wanted =
          is_result_of(program, store, of_gradient) ||
          (!store.is_check() && computed.count(memory_of(program, store.buffer)) != 0);
      if (is_seen[k] || !is_wanted) continue;
      is_seen[k] = has_news = true;
      for (const Value load : loads_of(store)) {
        loaded.insert(load.integer());
        if (!ends(load.integer())) computed.insert(memory_of(program, load.integer()));
      }
    }
  }
  return loaded;
}

// The memory that cannot be computed without the gradients of the outputs.
std::set<int64_t> seeded_memory(const Program& program) {
  std::set<int64_t> seeded;
  for (const int64_t input : program.buffers_with(Role::Input)) {
    if (program.buffers[input].is_gradient) seeded.insert(input);
  }
  for (size_t known = 0; known != seeded.size();) {
    known = seeded.size();
    for (const Store& store : program.stores) {
      for (const Value load : store.is_check() ? Values() : loads_of(store)) {
        if (seeded.count(memory_of(program, load.integer())) != 0)
          seeded.insert(memory_of(program, store.buffer));
      }
    }
  }
  return seeded;
}

// The costly reductions, and whatever the gradient needs of a loop that the forward runs anyway.
std::vector<int64_t> choose_residuals(const Program& program) {
  const auto outermost = [&](int64_t scope) {
    return scope == kTop ? kTop : loops_between(program, kTop, scope).back();
  };
  std::set<int64_t> of_forward;
  for (const int64_t buffer : loaded_by(program, false, [](int64_t) { return false; })) {
    of_forward.insert(memory_of(program, buffer));
  }
  std::set<int64_t> loops;
  for (const Store& store : program.stores) {
    if (store.is_check() || store.scope == kTop) continue;
    if (of_forward.count(memory_of(program, store.buffer)) != 0)
      loops.insert(outermost(store.scope));
  }
  std::set<int64_t> of_loops;
  for (const Store& store : program.stores) {
    if (!store.is_check() && loops.count(outermost(store.scope)) != 0)
      of_loops.insert(memory_of(program, store.buffer));
  }
  const std::set<int64_t> seeded = seeded_memory(program);
  const auto is_saved = [&](int64_t id) {
    const Buffer& buffer = program.buffers[id];
    const int64_t memory = memory_of(program, id);
    return buffer.role == Role::Temporary && buffer.scope == kTop && seeded.count(memory) == 0 &&
           (of_loops.count(memory) != 0 ||
            (buffer.is_worth_saving && of_forward.count(memory) != 0));
  };
  std::vector<int64_t> residuals;
  for (const int64_t buffer : loaded_by(program, true, is_saved)) {
    if (is_saved(buffer)) residuals.push_back(buffer);
  }
  return residuals;
}

}  // namespace

Variant joint_variant(const Program& joint, const Variant& variant) {
  const Handover& handover = variant.handover;
  if (handover.side == Handover::Side::None) return variant;
  Variant whole = variant;
  whole.tensors.clear();
  const size_t count =
      joint.buffers_with(Role::Input).size() + joint.buffers_with(Role::Output).size();
  auto next = variant.tensors.begin();
  for (size_t k = 0; k < count; ++k) {
    const TensorLayout absent{k < handover.dtypes.size() ? handover.dtypes[k] : variant.compute,
                              (uint64_t{1} << variant.batch_rank) - 1};
    whole.tensors.push_back(handover.tensors.at(k) == '1' ? *next++ : absent);
  }
  return whole;
}

void keep_own_half(Program& joint, const Variant& variant) {
  const Handover& handover = variant.handover;
  if (handover.side == Handover::Side::None) return;
  const bool saves = handover.side == Handover::Side::Saves;
  const std::vector<int64_t> residuals = choose_residuals(joint);
  size_t position = 0;
  std::set<int64_t> absent;
  for (const Role role : {Role::Input, Role::Output}) {
    for (const int64_t id : joint.buffers_with(role)) {
      if (handover.tensors.at(position++) == '0') absent.insert(id);
    }
  }
  for (const int64_t id : absent) joint.buffers[id].role = Role::Temporary;

  std::map<int64_t, int64_t> copies;
  for (const int64_t id : residuals) {
    const Buffer& own = joint.buffers[id];
    Buffer copy{own.name, saves ? Role::Output : Role::Input, own.type, own.shape};
    copy.residual = static_cast<int64_t>(copies.size());
    const Values cell = variables_over(*joint.graph, copy.shape);
    copies[id] = joint.add_buffer(std::move(copy));
    if (saves) joint.stores.push_back(joint.assignment(copies[id], cell, joint.load(id, cell)));
  }
  if (!saves) {
    std::vector<Store>& stores = joint.stores;
    stores.erase(std::remove_if(stores.begin(), stores.end(), std::mem_fn(&Store::is_check)),
                 stores.end());
    rewrite(joint, [&](Value old, const Values& indices) {
      const bool is_saved = old.kind() == Kind::Load && copies.count(old.integer()) != 0;
      return is_saved ? joint.load(copies.at(old.integer()), indices) : Value();
    });
  }
  order_stores(joint);
  for (const Value node : topological(joint.roots())) {
    if (node.kind() == Kind::Load && absent.count(node.integer()) != 0) {
      throw std::logic_error("a kernel with residuals needs a tensor that it is not given");
    }
  }
}

bool has_residuals(const Program& joint) {
  Program lowered = clone(joint);
  drop_hints(lowered);
  order_stores(lowered);
  form_loops(lowered);
  order_stores(lowered);
  return !choose_residuals(lowered).empty();
}

}  // namespace torch_ops
