#include "ir/program.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "ir/build.h"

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
  return {std::move(domain), buffer, std::move(indices), value, graph->boolean(true), Combine::Set};
}

Values Program::roots() const {
  Values all;
  for (const Buffer& buffer : buffers) {
    all.insert(all.end(), buffer.shape.begin(), buffer.shape.end());
  }
  for (const Store& store : stores) {
    const Values own = store.roots();
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

Program clone(const Program& program) {
  Program copy = program;
  copy.graph = std::make_shared<Graph>();
  Rewriter copy_value(*copy.graph);
  // In the order of creation, so that sums of indices keep the order of their terms.
  for (const Value node : topological(program.roots())) copy_value(node);
  for (Buffer& buffer : copy.buffers) {
    for (Value& extent : buffer.shape) extent = copy_value(extent);
  }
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
  const auto target = [checks](const Store& store) {
    return store.is_check() ? checks : static_cast<size_t>(store.buffer);
  };
  std::vector<Store>& stores = program.stores;
  stores.erase(std::remove_if(stores.begin(), stores.end(),
                              [](const Store& store) { return store.guard.is_constant(0); }),
               stores.end());

  std::vector<std::set<size_t>> sources(checks + 1);
  std::vector<int> levels(checks + 1, 0);
  for (const Store& store : stores) {
    levels[target(store)] = 1;
    for (const Value load : loads_of(store)) sources[target(store)].insert(load.integer());
  }

  std::vector<bool> wanted(checks + 1, false);
  std::vector<std::pair<size_t, bool>> stack = {{checks, false}};
  for (const int64_t output : program.buffers_with(Role::Output)) stack.emplace_back(output, false);
  while (!stack.empty()) {
    const auto [buffer, sources_are_done] = stack.back();
    stack.pop_back();
    if (sources_are_done) {
      for (const size_t source : sources[buffer]) {
        levels[buffer] = std::max(levels[buffer], levels[source] + 1);
      }
    } else if (!wanted[buffer]) {
      wanted[buffer] = true;
      stack.emplace_back(buffer, true);
      for (const size_t source : sources[buffer]) stack.emplace_back(source, false);
    }
  }

  stores.erase(std::remove_if(stores.begin(), stores.end(),
                              [&](const Store& store) { return !wanted[target(store)]; }),
               stores.end());
  // A check goes first in its level, so that a fault stops the work that it would spoil.
  std::stable_sort(stores.begin(), stores.end(), [&](const Store& a, const Store& b) {
    return std::tuple(levels[target(a)], a.buffer) < std::tuple(levels[target(b)], b.buffer);
  });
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
