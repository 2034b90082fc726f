#include "ir/program.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "ir/build.h"
#include "ir/cycles.h"
#include "ir/scopes.h"

namespace torch_ops {
namespace {

// The inverse of Store::roots.
Store with_roots(Store store, const Values& roots) {
  auto next = roots.begin();
  for (Value& variable : store.domain) variable = *next++;
  for (Value& index : store.indices) index = *next++;
  if (store.value) store.value = *next++;
  store.guard = *next;
  return store;
}

}  // namespace

Values Store::roots() const {
  Values all = domain;
  all.insert(all.end(), indices.begin(), indices.end());
  if (value) all.push_back(value);
  all.push_back(guard);
  return all;
}

int64_t Program::add_buffer(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<int64_t>(buffers.size()) - 1;
}

std::vector<int64_t> Program::buffers_with(Role role) const {
  std::vector<int64_t> found;
  for (size_t k = 0; k < buffers.size(); ++k) {
    if (buffers[k].role == role) found.push_back(static_cast<int64_t>(k));
  }
  return found;
}

Value Program::load(int64_t buffer, Values indices) const {
  return graph->load(buffer, buffers[buffer].type, std::move(indices));
}

Store Program::assignment(int64_t buffer, Values domain, Value value) const {
  Values indices = domain;
  Store store{std::move(domain),    buffer,      std::move(indices), value,
              graph->boolean(true), Combine::Set};
  if (buffer != kNoBuffer) store.scope = buffers[buffer].scope;
  return store;
}

Values Program::roots() const {
  Values all;
  for (const Buffer& buffer : buffers) {
    all.insert(all.end(), buffer.shape.begin(), buffer.shape.end());
    if (buffer.slots || buffer.step) all.push_back(buffer.slots ? buffer.slots : buffer.step);
  }
  for (const StepLoop& loop : loops) all.insert(all.end(), {loop.step, loop.begin, loop.end});
  for (const Store& store : stores) {
    const Values own = store.roots();
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

bool Program::has_recurrence() const {
  return std::any_of(buffers.begin(), buffers.end(),
                     [](const Buffer& buffer) { return buffer.recurrence.has_value(); });
}

void transform_extents(Program& program, const std::function<Value(Value)>& change) {
  for (Buffer& buffer : program.buffers) {
    for (Value& extent : buffer.shape) extent = change(extent);
    if (buffer.slots) buffer.slots = change(buffer.slots);
    if (buffer.step) buffer.step = change(buffer.step);
  }
  for (StepLoop& loop : program.loops) {
    for (Value* value :
         {&loop.step, &loop.begin, &loop.end, &loop.tiled, &loop.first_row, &loop.rows}) {
      if (*value) *value = change(*value);
    }
  }
}

Program clone(const Program& program) {
  Program copy = program;
  copy.graph = std::make_shared<Graph>();
  Rewriter copy_value(*copy.graph);
  // In the order of creation, so that sums of indices keep the order of their terms.
  for (const Value node : topological(program.roots())) copy_value(node);
  transform_extents(copy, std::ref(copy_value));
  for (Store& store : copy.stores) store = transform(store, std::ref(copy_value));
  return copy;
}

Store transform(Store store, const std::function<Value(Value)>& change) {
  Values roots = store.roots();
  for (Value& root : roots) root = change(root);
  return with_roots(std::move(store), roots);
}

Store substitute(const Store& store, const ValueMap& replacements) {
  Store result = with_roots(store, substitute(store.roots(), replacements));
  Values domain;
  for (const Value entry : result.domain) {
    if (entry.kind() == Kind::Variable && !contains(domain, entry)) domain.push_back(entry);
  }
  result.domain = std::move(domain);
  return result;
}

Store number_domain(const Store& store) {
  ValueMap numbered;
  int64_t position = 0;
  for (const Value variable : store.domain) {
    const Values bounds = substitute(variable.operands(), numbered);
    numbered[variable] = variable.graph().numbered_variable(position++, bounds[0], bounds[1]);
  }
  return substitute(store, numbered);
}

void rewrite(Program& program, const Rewriter::Rule& rule) {
  Rewriter rewriter(*program.graph, rule);
  for (Store& store : program.stores) store = transform(store, std::ref(rewriter));
}

Values loads_of(const Store& store) {
  Values loads = topological(store.roots());
  loads.erase(std::remove_if(loads.begin(), loads.end(),
                             [](Value node) { return node.kind() != Kind::Load; }),
              loads.end());
  return loads;
}

std::vector<int> order_stores(Program& program) {
  // Checks count as one more buffer, which is always wanted.
  const size_t checks = program.buffers.size();
  const auto target = [&](const Store& store) {
    return store.is_check() ? checks : static_cast<size_t>(memory_of(program, store.buffer));
  };
  std::vector<Store>& stores = program.stores;
  stores.erase(std::remove_if(stores.begin(), stores.end(),
                              [](const Store& store) { return store.guard.is_constant(0); }),
               stores.end());

  Edges sources(checks + 1);
  std::vector<int> levels(checks + 1, 0);
  for (const Store& store : stores) {
    levels[target(store)] = 1;
    for (const Value load : loads_of(store)) {
      sources[target(store)].insert(memory_of(program, load.integer()));
    }
  }

  for (const std::vector<size_t>& group : components(sources)) {
    int level = 0;
    for (const size_t buffer : group) {
      level = std::max(level, levels[buffer]);
      for (const size_t source : sources[buffer]) {
        if (std::binary_search(group.begin(), group.end(), source)) continue;
        level = std::max(level, levels[source] + 1);
      }
    }
    for (const size_t buffer : group) levels[buffer] = level;
  }

  std::vector<bool> wanted(checks + 1, false);
  std::vector<size_t> stack = {checks};
  for (const int64_t output : program.buffers_with(Role::Output)) stack.push_back(output);
  while (!stack.empty()) {
    const size_t buffer = stack.back();
    stack.pop_back();
    if (!wanted[buffer]) stack.insert(stack.end(), sources[buffer].begin(), sources[buffer].end());
    wanted[buffer] = true;
  }

  stores.erase(std::remove_if(stores.begin(), stores.end(),
                              [&](const Store& store) { return !wanted[target(store)]; }),
               stores.end());
  if (program.loops.empty()) {
    // A check goes first in its level, so that a fault stops the work that it would spoil.
    std::stable_sort(stores.begin(), stores.end(), [&](const Store& a, const Store& b) {
      return std::tuple(levels[target(a)], a.buffer) < std::tuple(levels[target(b)], b.buffer);
    });
  } else {
    order_by_scopes(program);
  }
  levels.pop_back();
  return levels;
}

std::vector<int64_t> drop_unused_buffers(Program& program, bool inputs_too) {
  std::vector<bool> used(program.buffers.size(), false);
  for (const Store& store : program.stores) {
    if (!store.is_check()) used[store.buffer] = true;
  }
  for (const Value node : topological(program.roots())) {
    if (node.kind() == Kind::Load) used[node.integer()] = true;
  }

  for (size_t k = 0; k < used.size(); ++k) {
    if (used[k]) used[memory_of(program, static_cast<int64_t>(k))] = true;
  }

  std::vector<int64_t> old_numbers;
  std::vector<int64_t> new_numbers;
  std::vector<Buffer> kept;
  for (size_t k = 0; k < used.size(); ++k) {
    const Role role = program.buffers[k].role;
    new_numbers.push_back(static_cast<int64_t>(kept.size()));
    if (used[k] || role == Role::Output || (role == Role::Input && !inputs_too)) {
      old_numbers.push_back(static_cast<int64_t>(k));
      kept.push_back(program.buffers[k]);
    }
  }
  for (Buffer& buffer : kept) {
    if (buffer.is_view()) buffer.memory = new_numbers[buffer.memory];
  }
  program.buffers = std::move(kept);
  rewrite(program, [&](Value old, const Values& operands) {
    return old.kind() == Kind::Load ? program.load(new_numbers[old.integer()], operands) : Value();
  });
  for (Store& store : program.stores) {
    if (!store.is_check()) store.buffer = new_numbers[store.buffer];
  }
  return old_numbers;
}

}  // namespace torch_ops
