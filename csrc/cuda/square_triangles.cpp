#include <algorithm>

#include "cuda/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::cuda {
namespace {

// One end fixed and the other moving covers half of the square on average. A window, with both ends
// moving, may cover next to none of it.
bool is_triangular(Value variable) {
  return is_step_constant(variable[0]) != is_step_constant(variable[1]) &&
         !variable[0].node().has_load && !variable[1].node().has_load;
}

}  // namespace

void square_triangles(Tree& tree) {
  Program& program = tree.program;
  Graph& graph = *program.graph;
  for (Store& store : program.stores) {
    if (store.is_check() || store.combine != Combine::Add) continue;
    for (size_t axis = 0; axis < store.indices.size(); ++axis) {
      const Value variable = store.indices[axis];
      if (variable.kind() != Kind::Variable || !is_triangular(variable) ||
          bounds_use(store.domain, variable)) {
        continue;
      }
      const Value cell =
          graph.variable(graph.integer(0), program.buffers[store.buffer].shape[axis]);
      store = substitute(store, {{variable, cell}});
      store.guard = store.guard & less_equal(variable[0], cell) & less(cell, variable[1]);
    }
    store = number_domain(store);
  }
}

}  // namespace torch_ops::cuda
