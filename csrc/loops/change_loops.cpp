#include "loops/change_loops.h"

#include <algorithm>

#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {

Store change_loops(Store store, const LoopChange& change) {
  for (size_t k = store.domain.size(); k-- > 0;) store = change(store, store.domain[k]);
  return store;
}

void change_loops(Program& program, const LoopChange& change) {
  rewrite(program, [&](Value old, const Values& operands) {
    if (old.kind() != Kind::Reduce) return Value();
    const Values loops(operands.begin() + 1, operands.end());
    Store store{loops, 0, {}, operands[0], program.graph->boolean(true), old.combine()};
    store.order = old.order();
    store = change_loops(store, change);
    return reduce(store.combine, guarded_value(store), store.domain, store.order);
  });
  for (Store& store : program.stores) {
    if (!store.is_product) store = number_domain(change_loops(store, change));
  }
}

Store with_loops(const Store& store, Value variable, const Values& loops, Value point) {
  Store result = substitute(store, {{variable, point}});
  const auto place = std::find(store.domain.begin(), store.domain.end(), variable);
  const Values inner = substitute({place + 1, store.domain.end()}, {{variable, point}});
  result.domain.assign(store.domain.begin(), place);
  result.domain.insert(result.domain.end(), loops.begin(), loops.end());
  result.domain.insert(result.domain.end(), inner.begin(), inner.end());
  return result;
}

bool bounds_a_loop(const Store& store, Value variable) {
  const Values nodes = topological(store.roots(), [=](Value v) { return v.uses(variable); });
  return std::any_of(nodes.begin(), nodes.end(),
                     [=](Value v) { return v.kind() == Kind::Variable && v != variable; });
}

bool is_ordered(const Store& store, Value variable) {
  return store.has_fixed_order() && !any_uses(store.indices, variable);
}

}  // namespace torch_ops
