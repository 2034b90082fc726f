#include "derive/written.h"

#include <algorithm>

#include "ir/build.h"

namespace torch_ops {

WrittenBackwards::WrittenBackwards(Program& program) : program_(program) {
  const Values all = topological(program.roots());
  if (std::none_of(all.begin(), all.end(), [](Value v) { return v.is(Prim::Pullback); })) return;
  for (const Store& store : program.stores) {
    for (const Value node : store.is_check() ? Values() : topological({store.value})) {
      if (!node.is(Prim::Pullback)) continue;
      carrier_of_[node] = store.buffer;
      carriers_.insert(store.buffer);
    }
  }
  for (size_t known = SIZE_MAX; known != stages_.size();) {
    known = stages_.size();
    for (const Store& store : program.stores) {
      if (!store.is_check() && !is_carrier(store.buffer) && has_placeholder(store.roots())) {
        stages_[store.buffer];
      }
    }
  }
  for (const Store& store : program.stores) {
    if (stages_.count(store.buffer) != 0) stages_[store.buffer].push_back(store);
  }
}

bool WrittenBackwards::has_placeholder(const Values& roots) const {
  const Values nodes = topological(roots);
  return std::any_of(nodes.begin(), nodes.end(), [this](Value node) {
    return node.is(Prim::Cotangent) || node.is(Prim::Saved) ||
           (node.kind() == Kind::Load && stages_.count(node.integer()) != 0);
  });
}

Value WrittenBackwards::gradient(Value pullback,
                                 const std::function<int64_t(int64_t)>& cotangent_of,
                                 Stores& added) {
  const int64_t carrier = carrier_of_.at(pullback);
  const auto enclosing = static_cast<ptrdiff_t>(program_.buffers[carrier].shape.size());
  std::map<int64_t, int64_t> copies;
  std::vector<int64_t> waiting;
  Rewriter filled(*program_.graph, [&](Value old, const Values& operands) {
    if (old.is(Prim::Cotangent)) {
      return program_.load(cotangent_of(old[0].integer()), operands[0].operands());
    }
    if (old.is(Prim::Saved)) {
      const Values& cell = operands[0].operands();
      const Values outer(cell.begin(), cell.begin() + enclosing);
      return apply(Prim::Custom, {operands[0], program_.load(carrier, outer)});
    }
    // Forward mode differentiates with respect to the cotangent, which must not be hidden.
    if (old.is(Prim::Detach) && has_placeholder({old})) return operands[0];
    if (old.kind() != Kind::Load || stages_.count(old.integer()) == 0) return Value();
    if (copies.count(old.integer()) == 0) {
      copies[old.integer()] = program_.add_buffer(Buffer(program_.buffers[old.integer()]));
      waiting.push_back(old.integer());
    }
    return program_.load(copies.at(old.integer()), operands);
  });
  const Value result = filled(pullback[1]);
  while (!waiting.empty()) {
    const int64_t stage = waiting.back();
    waiting.pop_back();
    for (const Store& store : stages_.at(stage)) {
      Store copy = transform(store, std::ref(filled));
      copy.buffer = copies.at(stage);
      added[copy.buffer].push_back(std::move(copy));
    }
  }
  return result;
}

}  // namespace torch_ops
