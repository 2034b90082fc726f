#include "loops/nest.h"

#include <algorithm>

#include "loops/access.h"

namespace torch_ops {

Nest::Nest(const Statement& phase) : registers(phase.as<Phase>()->registers), scope(phase.scope) {
  const Block* block = &phase.body;
  for (; !block->front().body.empty(); block = &block->front().body) {
    const Statement& loop = block->front();
    if (block->size() > 1 || (!loop.as<Loop>() && !loop.as<Lanes>())) {
      throw std::logic_error("a phase is no longer one nest of loops");
    }
    (loop.as<Lanes>() ? lanes : lanes.empty() ? outer : inner) = loop.variables;
  }
  leaves = *block;
}

Statement Nest::phase() const {
  Block block = leaves;
  const auto wrap = [&block](Statement loop) {
    if (loop.variables.empty()) return;
    loop.body = std::move(block);
    block = {std::move(loop)};
  };
  if (lanes.empty()) {
    wrap({Loop{}, loops()});
  } else {
    wrap({Loop{}, inner});
    wrap({Lanes{}, lanes});
    wrap({Loop{}, outer});
  }
  return {Phase{registers}, {}, std::move(block), scope};
}

Values Nest::loops() const { return joined(joined(outer, lanes), inner); }

bool Nest::is_ordered(Value loop) const {
  return has_fixed_order() && !any_uses(leaves[0].as<Write>()->indices, loop);
}

Values Nest::nodes(const ValueTest& enter) const { return topological(values_in(leaves), enter); }

std::vector<Nest> nests_in(const Block& block) {
  std::vector<Nest> nests;
  walk(block, [&nests](const Statement& statement) {
    if (statement.as<Phase>()) nests.emplace_back(statement);
  });
  return nests;
}

void edit_nests(Statement& tasks, const std::function<void(std::vector<Nest>&)>& edit) {
  std::vector<Nest> nests = nests_in(tasks.body);
  edit(nests);
  auto next = nests.begin();
  for (Statement& statement : tasks.body) {
    if (statement.as<Phase>()) statement = next++->phase();
  }
}

void edit_tasks(Tree& tree, const std::function<void(Statement&, std::vector<Nest>&)>& edit) {
  for (Statement& statement : tree.body) {
    if (!statement.as<Tasks>()) continue;
    edit_nests(statement, [&](std::vector<Nest>& nests) { edit(statement, nests); });
  }
}

std::set<int64_t> scratch_of(const Statement& tasks) {
  std::set<int64_t> scratch;
  for (const Statement& statement : tasks.body) {
    if (const auto* memory = statement.as<Allocate>()) scratch.insert(memory->buffer);
  }
  return scratch;
}

size_t indexed_depth(const Store& store, const Values& loops) {
  size_t depth = loops.size();
  if (store.combine == Combine::Set) return depth;
  while (depth > 0 && !any_uses(store.indices, loops[depth - 1])) --depth;
  return depth;
}

Values writing_loops(const Store& store, Values loops) {
  loops.resize(indexed_depth(store, loops));
  return loops;
}

bool sums_in_registers(const Store& store, const Values& loops) {
  const Values writing = writing_loops(store, loops);
  return std::all_of(writing.begin(), writing.end(),
                     [&store](Value loop) { return any_uses(store.indices, loop); });
}

}  // namespace torch_ops
