#include "cpu/passes.h"
#include "ir/scopes.h"
#include "loops/footprint.h"

namespace torch_ops::cpu {
namespace {

// None unless each of the tasks' loops runs along an axis, and their tiles along the last.
std::optional<Allocate> folded(int64_t buffer, const Footprint& footprint, const Statement& tasks) {
  Allocate memory{buffer};
  for (const Value row : tasks.variables) {
    const std::optional<size_t> axis = footprint.axis_of(row);
    if (!axis) return std::nullopt;
    memory.folded_axes.insert(*axis);
  }
  const Value tiled = tasks.as<Tasks>()->tiled;
  memory.is_tile = static_cast<bool>(tiled);
  if (tiled && footprint.axis_of(tiled) != footprint.indices[0].size() - 1) return std::nullopt;
  return memory;
}

}  // namespace

void fold_scratch(Tree& tree) {
  std::vector<std::map<int64_t, Footprint>> footprints;
  std::map<int64_t, int> users;
  for (const Statement& tasks : tree.body) {
    for (const auto& entry : footprints.emplace_back(footprints_of(nests_in(tasks.body)))) {
      ++users[entry.first];
    }
    if (!tasks.as<MatrixProduct>()) continue;
    ++users[writes_in(tasks.body)[0]->buffer];
    for (const Value load : loads_in(tasks.body)) ++users[load.integer()];
  }
  for (size_t position = 0; position < tree.body.size(); ++position) {
    Statement& tasks = tree.body[position];
    for (const auto& [buffer, footprint] : footprints[position]) {
      if (tree.program.buffers[buffer].role != Role::Temporary || users[buffer] > 1 ||
          !footprint.is_written || footprint.nests.size() < 2 || runs_steps(tasks) ||
          shares_memory(tree.program, buffer) ||
          tree.program.buffers[buffer].scope != tasks.scope) {
        continue;
      }
      if (const std::optional<Allocate> memory = folded(buffer, footprint, tasks)) {
        tasks.body.insert(tasks.body.begin(), {*memory});
      }
    }
  }
}

}  // namespace torch_ops::cpu
