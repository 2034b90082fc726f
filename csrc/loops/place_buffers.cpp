#include <algorithm>
#include <map>
#include <utility>

#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/nest.h"
#include "loops/passes.h"

namespace torch_ops {
namespace {

constexpr int64_t kMostElementsOnStack = 64;

std::set<int64_t> buffers_used(const Program& program, const Statement& statement) {
  if (const auto* fill = statement.as<Fill>()) return {memory_of(program, fill->buffer)};
  std::set<int64_t> used;
  for (const Write* write : writes_in(statement.body))
    used.insert(memory_of(program, write->buffer));
  for (const Value load : loads_in(statement.body)) used.insert(memory_of(program, load.integer()));
  for (const int64_t own : scratch_of(statement)) used.erase(own);
  return used;
}

void place_scratch(const Program& program, Statement& tasks) {
  for (Statement& statement : tasks.body) {
    auto* memory = statement.as<Allocate>();
    if (memory == nullptr) continue;
    Buffer stored;
    stored.shape = stored_shape(program, tasks.as<Tasks>(), *memory);
    const int64_t count = plane_count(stored, Plane(stored.shape.size(), 0)).value_or(0);
    if (count <= kMostElementsOnStack) memory->on_stack = count;
  }
}

}  // namespace

void place_buffers(Tree& tree) {
  const Program& program = tree.program;
  const auto tables = stores_by_buffer(program);
  std::vector<std::set<int64_t>> uses;
  std::map<int64_t, size_t> last_use;
  // All that a loop of steps uses is allocated before it, and stays in use until it ends.
  const auto outermost = [&](size_t position) {
    const int64_t scope = tree.body[position].scope;
    return scope == kTop ? kTop : loops_between(program, kTop, scope).back();
  };
  for (size_t position = 0, start = 0; position < tree.body.size(); ++position) {
    if (outermost(position) == kTop || outermost(position) != outermost(start)) start = position;
    uses.emplace_back();
    for (const int64_t buffer : buffers_used(program, tree.body[position])) {
      uses[start].insert(buffer);
      if (program.buffers[buffer].role == Role::Temporary && tables[buffer].empty()) {
        last_use[buffer] = position;
      }
    }
  }

  std::set<int64_t> placed;
  std::map<std::tuple<Type, bool, Values>, std::vector<int64_t>>
      tenants;  // of each piece of memory
  Block block;
  for (size_t position = 0; position < uses.size(); ++position) {
    for (const int64_t buffer : uses[position]) {
      if (last_use.count(buffer) == 0 || !placed.insert(buffer).second) continue;
      const Buffer& own = program.buffers[buffer];
      if (shares_memory(program, buffer) || spread_loop(program, own.scope) != kTop) {
        block.push_back({Allocate{buffer}});
        continue;
      }
      auto& alike = tenants[{own.type, own.is_wide, own.shape}];
      const auto finished = std::find_if(alike.begin(), alike.end(),
                                         [&](int64_t other) { return last_use[other] < position; });
      Allocate memory{buffer};
      if (finished == alike.end()) {
        alike.push_back(buffer);
      } else {
        memory.takes_over = std::exchange(*finished, buffer);
      }
      block.push_back({memory});
    }
    place_scratch(program, block.emplace_back(std::move(tree.body[position])));
  }
  tree.body = std::move(block);
}

}  // namespace torch_ops
