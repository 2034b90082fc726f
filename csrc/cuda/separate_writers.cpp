#include <algorithm>

#include "cuda/passes.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops::cuda {
namespace {

bool are_disjoint(const Plane& a, const Plane& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] && b[axis] && a[axis] != b[axis]) return true;
  }
  return false;
}

// Plain writes to one buffer share a phase only if they cannot meet.
bool conflict(const Write& a, const Write& b) {
  const bool both_merge = a.mode == Write::Mode::Merge && b.mode == Write::Mode::Merge;
  return a.buffer == b.buffer && a.combine != Combine::Set && !both_merge &&
         !are_disjoint(plane_of(a.indices), plane_of(b.indices));
}

bool may_join(const Nest& nest, const Statement& leaf) {
  const auto* write = leaf.as<Write>();
  if (write == nullptr)
    return needs_no_data(nest.leaves[0], nest.outer) == needs_no_data(leaf, nest.outer);
  const std::vector<const Write*> others = nest.writes();
  return writing_variables(nest.leaves[0], nest.outer) == writing_variables(leaf, nest.outer) &&
         std::none_of(others.begin(), others.end(),
                      [=](const Write* other) { return conflict(*other, *write); });
}

}  // namespace

bool needs_no_data(const Statement& leaf, const Values& loops) {
  const Values nodes = topological(joined(loops, own_values(leaf)));
  return std::none_of(nodes.begin(), nodes.end(), [](Value node) {
    return node.kind() == Kind::Reduce || node.kind() == Kind::Load;
  });
}

void separate_writers(Tree& tree) {
  Block phases;
  for (const Statement& statement : tree.body) {
    if (statement.as<MatrixProduct>()) {
      phases.push_back(statement);
      continue;
    }
    const Nest group(statement);
    std::vector<Nest> parts;
    for (Statement leaf : group.leaves) {
      auto* write = leaf.as<Write>();
      if (write != nullptr &&
          (write->combine == Combine::Set ||
           carrying_loops(write->indices, writing_variables(leaf, group.outer)).empty())) {
        write->mode = Write::Mode::Update;
      }
      auto home = std::find_if(parts.begin(), parts.end(),
                               [&](const Nest& part) { return may_join(part, leaf); });
      if (home == parts.end()) (home = parts.emplace(home))->outer = group.outer;
      home->scope = group.scope;
      home->leaves.push_back(std::move(leaf));
    }
    for (const Nest& part : parts) phases.push_back(part.phase());
  }
  tree.body = std::move(phases);
}

}  // namespace torch_ops::cuda
