// Under the loop, each step would compute all the cases, and a derivative would go through what
// they share once for each. As stores with one domain they share it.
#include <algorithm>
#include <set>

#include "derive/restate.h"
#include "ir/affine.h"

namespace torch_ops {
namespace {

// Whether `node` is a choice that is known at each step of the store's loops of fixed length.
bool is_case(Value node, const Store& store) {
  if (!node.is(Prim::Select)) return false;
  const Values parts = topological({node[0]});
  return std::all_of(parts.begin(), parts.end(), [&store](Value part) {
    if (part.kind() == Kind::Variable) return is_axis(part) && contains(store.indices, part);
    return part.is_constant() || part.kind() == Kind::Apply || part.kind() == Kind::Affine;
  });
}

// The loops that choose, unless most of their steps have no case of their own.
std::set<Value> choosing_loops(const Store& store) {
  const Values choices = topological({store.value}, [&](Value v) { return is_case(v, store); });
  std::set<Value> loops;
  for (const Value choice : choices) {
    loops.insert(choice[0].free_variables().begin(), choice[0].free_variables().end());
  }
  double steps = 1;
  for (const Value loop : loops) {
    steps *= static_cast<double>(fixed_extent(loop).value_or(INT64_MAX));
  }
  const bool is_dense = steps > 0 && steps <= 2 * static_cast<double>(choices.size() + 1);
  return is_dense ? loops : std::set<Value>();
}

}  // namespace

void split_cases(Program& program) {
  std::vector<Store> stores;
  for (const Store& store : program.stores) {
    std::vector<Store> copies = {store};
    // A stage keeps its one store, through which later passes know what it holds.
    const bool is_output = !store.is_check() && program.buffers[store.buffer].role == Role::Output;
    for (const Value loop : is_output ? choosing_loops(store) : std::set<Value>()) {
      std::vector<Store> more;
      for (const Store& copy : copies) {
        for (int64_t step = 0; step < loop[1].integer(); ++step) {
          more.push_back(substitute(copy, {{loop, program.graph->integer(step)}}));
        }
      }
      copies = std::move(more);
    }
    for (const Store& copy : copies) stores.push_back(number_domain(copy));
  }
  program.stores = std::move(stores);
}

}  // namespace torch_ops
