#include "loops/tree.h"

#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// `Slot` is Value or const Value, as the statement is.
template <class Slot, class Owner>
void add_slots(Owner& statement, std::vector<Slot*>& slots) {
  const auto add = [&slots](auto&... values) {
    ((values ? slots.push_back(&values) : void()), ...);
  };
  const auto add_all = [&add](auto& values) {
    for (auto& value : values) add(value);
  };
  const auto add_write = [&](auto& write) {
    add_all(write.indices);
    add(write.value, write.guard, write.exists);
  };
  add_all(statement.variables);
  if (auto* write = statement.template as<Write>()) {
    add_write(*write);
  } else if (auto* check = statement.template as<Check>()) {
    add_all(check->reported);
    add(check->failed);
  } else if (auto* term = statement.template as<Accumulate>()) {
    add(term->value, term->guard);
  } else if (auto* prefetch = statement.template as<Prefetch>()) {
    add(prefetch->offset);
  } else if (auto* branch = statement.template as<If>()) {
    add(branch->condition);
  } else if (auto* interior = statement.template as<Interior>()) {
    for (auto& requirement : interior->requirements) add(requirement.base, requirement.size);
  } else if (auto* sums = statement.template as<Sums>()) {
    for (auto& total : sums->totals)
      total.reduction ? add(total.reduction) : add_write(total.destination);
  }
}

template <class Slot>
Values values_at(const std::vector<Slot*>& slots) {
  Values values;
  values.reserve(slots.size());
  for (const Value* slot : slots) values.push_back(*slot);
  return values;
}

template <class Found, class Statements>
std::vector<Found*> find_writes(Statements& block) {
  std::vector<Found*> writes;
  walk(block, [&writes](auto& statement) {
    if (auto* write = statement.template as<Write>()) writes.push_back(write);
    auto* sums = statement.template as<Sums>();
    if (sums == nullptr) return;
    for (auto& total : sums->totals) {
      if (!total.reduction) writes.push_back(&total.destination);
    }
  });
  return writes;
}

}  // namespace

const Share* share_of(const Tasks& tasks, int64_t buffer) {
  const auto found = std::find_if(tasks.shares.begin(), tasks.shares.end(),
                                  [=](const Share& share) { return share.buffer == buffer; });
  return found == tasks.shares.end() ? nullptr : &*found;
}

bool runs_steps(const Statement& tasks) {
  return std::any_of(tasks.body.begin(), tasks.body.end(), [&](const Statement& statement) {
    return statement.as<Phase>() && statement.scope != tasks.scope;
  });
}

Write as_write(Store store) {
  store.domain.clear();
  const Value always = store.guard.graph().boolean(true);
  return {std::move(store), Write::Mode::Merge, always};
}

std::vector<Write*> writes_in(Block& block) { return find_writes<Write>(block); }
std::vector<const Write*> writes_in(const Block& block) { return find_writes<const Write>(block); }

Values own_values(const Statement& statement) {
  std::vector<const Value*> slots;
  add_slots(statement, slots);
  return values_at(slots);
}

Values values_in(const Block& block) {
  std::vector<const Value*> slots;
  walk(block, [&slots](const Statement& statement) { add_slots(statement, slots); });
  return values_at(slots);
}

Values loads_in(const Block& block) {
  return those(topological(values_in(block)),
               [](Value node) { return node.kind() == Kind::Load || node.kind() == Kind::Read; });
}

void change_values(Block& block, const std::function<Values(const Values&)>& change) {
  std::vector<Value*> slots;
  walk(block, [&slots](Statement& statement) { add_slots(statement, slots); });
  const Values changed = change(values_at(slots));
  for (size_t k = 0; k < slots.size(); ++k) *slots[k] = changed[k];
}

void rewrite(Block& block, Rewriter& rewriter) {
  change_values(block, [&rewriter](Values values) {
    for (Value& value : values) value = rewriter(value);
    return values;
  });
}

void substitute(Block& block, const ValueMap& replacements) {
  change_values(block, [&](const Values& values) { return substitute(values, replacements); });
}

Values stored_shape(const Program& program, const Tasks* tasks, const Allocate& memory) {
  // The gap keeps the rows of a tile out of each other's cache sets.
  constexpr int64_t kGap = 16;
  Values shape = stored_indices(program.buffers[memory.buffer].shape, memory);
  if (memory.is_tile) shape.back() = program.graph->integer(tasks->longest_tile + kGap);
  return shape;
}

Values stored_indices(const Values& indices, const Allocate& memory) {
  Values kept;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (memory.folded_axes.count(axis) == 0) kept.push_back(indices[axis]);
  }
  return kept;
}

Value flat_offset(Graph& graph, const Values& indices, const Values& shape) {
  Value offset = graph.integer(0);
  Value stride = graph.integer(1);
  for (size_t axis = indices.size(); axis-- > 0; stride = stride * shape[axis]) {
    offset = offset + indices[axis] * stride;
  }
  return offset;
}

}  // namespace torch_ops
