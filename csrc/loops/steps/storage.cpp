// How the buffers of loops are laid out and filled.
#include <algorithm>
#include <set>

#include "ir/affine.h"
#include "ir/print.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "loops/steps/steps.h"

namespace torch_ops {
namespace {

Values with_last_first(Values values) {
  std::rotate(values.begin(), values.end() - 1, values.end());
  return values;
}

// The temporary that `stores`, all those of a view, merely copy.
std::optional<int64_t> copied_into(const Program& program, int64_t view,
                                   const std::vector<const Store*>& stores) {
  if (stores.empty() || stores[0]->value.kind() != Kind::Load) return std::nullopt;
  const int64_t source = stores[0]->value.integer();
  const Buffer& buffer = program.buffers[source];
  const Buffer& slot = program.buffers[view];
  const bool is_alike = buffer.role == Role::Temporary && buffer.scope == slot.scope &&
                        !shares_memory(program, source);
  return is_alike && are_copies(program, stores, source) ? std::optional(source) : std::nullopt;
}

}  // namespace

void put_steps_outermost(Program& program) {
  std::set<int64_t> moved;
  for (const Store& store : program.stores) {
    const bool ends_in_steps = store.indices.size() > 1 && store.indices.back().node().has_step;
    if (ends_in_steps && !store.is_check() && !program.buffers[store.buffer].is_view() &&
        shares_memory(program, store.buffer)) {
      moved.insert(store.buffer);
    }
  }
  if (moved.empty()) return;
  const auto moves = [&](int64_t buffer) { return moved.count(memory_of(program, buffer)) != 0; };
  rewrite(program, [&](Value old, const Values& indices) {
    if (old.kind() != Kind::Load || !moves(old.integer())) return Value();
    return program.load(old.integer(), with_last_first(indices));
  });
  for (Store& store : program.stores) {
    if (!store.is_check() && moves(store.buffer)) store.indices = with_last_first(store.indices);
  }
  for (int64_t id = 0; id < static_cast<int64_t>(program.buffers.size()); ++id) {
    if (moves(id)) program.buffers[id].shape = with_last_first(program.buffers[id].shape);
  }
}

void store_into_rings(Program& program) {
  for (int64_t view = 0; view < static_cast<int64_t>(program.buffers.size()); ++view) {
    if (!program.buffers[view].is_view()) continue;
    const auto stores = stores_by_buffer(program);
    const std::optional<int64_t> source = copied_into(program, view, stores[view]);
    // Before its loop a slot is soon overwritten, and then of no use to other readers.
    if (!source || stores[*source].empty() || program.buffers[*source].is_wide ||
        is_table(program, *source, stores[*source]) ||
        program.buffers[view].scope == program.buffers[memory_of(program, view)].scope) {
      continue;
    }
    retarget(program, *source, view);
    rewrite(program, [&](Value old, const Values& indices) {
      const bool is_moved = old.kind() == Kind::Load && old.integer() == *source;
      return is_moved ? program.load(view, indices) : Value();
    });
    order_stores(program);
  }
}

void widen_totals(Program& program, const Variant& variant) {
  if (variant.compute != TORCH_OPS_FLOAT32) return;
  std::set<int64_t> totals;
  for (const Store& store : program.stores) {
    if (!store.is_product && !piling_steps(program, store).empty() &&
        !program.buffers[store.buffer].is_view())
      totals.insert(store.buffer);
  }
  for (int64_t total : totals) {
    if (program.buffers[total].role == Role::Output)
      total = compute_apart(program, total, "_total");
    for (int64_t id = 0; id < static_cast<int64_t>(program.buffers.size()); ++id) {
      program.buffers[id].is_wide |= memory_of(program, id) == total;
    }
  }
}

std::string describe_memory(const Program& program) {
  Program lowered = clone(program);
  drop_hints(lowered);
  order_stores(lowered);
  form_loops(lowered);
  order_stores(lowered);
  std::set<int64_t> listed;
  std::set<std::string> lines;  // a forward and its recomputation have buffers of one name
  std::string text;
  for (const Store& store : lowered.stores) {
    if (store.is_check() || store.scope == kTop) continue;
    const int64_t memory = memory_of(lowered, store.buffer);
    const Buffer& buffer = lowered.buffers[memory];
    // A wavefront moves through a buffer that has no axis of steps.
    const auto steps_along = [](Value index) {
      return index.node().has_step && index.free_variables().empty();
    };
    const bool has_steps = std::any_of(store.indices.begin(), store.indices.end(), steps_along);
    if (buffer.role != Role::Temporary || !(buffer.slots || has_steps) ||
        !listed.insert(memory).second)
      continue;
    std::string kept = "every step";
    if (buffer.slots) {
      kept = buffer.slots.is_constant() ? describe(lowered, buffer.slots) + " steps"
                                        : "the steps of one segment";
    } else if (has_segments(lowered, store.scope)) {
      const int64_t interval = buffer.recurrence.value_or(Recurrence()).checkpoint;
      kept = "one for each segment of " +
             (interval > 0 ? std::to_string(interval) : "about √steps") + " steps";
    }
    const std::string line = "keeps " + buffer.name + ": " + kept + "\n";
    if (lines.insert(line).second) text += line;
  }
  return text;
}

}  // namespace torch_ops
