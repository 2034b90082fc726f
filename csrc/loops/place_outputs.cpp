#include <algorithm>

#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// The temporary that `stores`, all those of one output, merely copy.
std::optional<int64_t> copied_temporary(const Program& program,
                                        const std::vector<const Store*>& stores) {
  if (stores.empty() || stores[0]->value.kind() != Kind::Load) return std::nullopt;
  const Buffer& output = program.buffers[stores[0]->buffer];
  const int64_t source = stores[0]->value.integer();
  const bool is_copy = std::all_of(stores.begin(), stores.end(), [&](const Store* store) {
    return store->combine == Combine::Set && store->guard.is_constant(1) &&
           is_assignment(program, *store) && store->value == program.load(source, store->indices);
  });
  const bool is_whole =
      plane_count(output, plane_of(stores[0]->indices)) == static_cast<int64_t>(stores.size());
  const Buffer& temporary = program.buffers[source];
  if (is_copy && is_whole && temporary.role == Role::Temporary && temporary.shape == output.shape) {
    return source;
  }
  return std::nullopt;
}

// Redirects the stores of `from` to `to`, whose own stores are dropped.
void retarget(Program& program, int64_t from, int64_t to) {
  for (Store& store : program.stores) {
    if (store.buffer == to) store.guard = program.graph->boolean(false);
    if (store.buffer == from) store.buffer = to;
  }
}

bool is_loaded_by_others(const Program& program, int64_t buffer, int64_t reader) {
  return std::any_of(program.stores.begin(), program.stores.end(), [=](const Store& store) {
    if (store.buffer == reader) return false;
    const Values loads = loads_of(store);
    return std::any_of(loads.begin(), loads.end(), [=](Value v) { return v.integer() == buffer; });
  });
}

}  // namespace

void place_outputs(Program& program, const Variant& variant) {
  for (const int64_t output : program.buffers_with(Role::Output)) {
    const std::vector<const Store*> stores = stores_by_buffer(program)[output];
    Buffer buffer = program.buffers[output];
    if (stored_dtype(program, variant, output) == computed_dtype(buffer.type, variant)) {
      const std::optional<int64_t> source = copied_temporary(program, stores);
      if (source && !is_loaded_by_others(program, *source, output))
        retarget(program, *source, output);
    } else if (!stores.empty() && stores[0]->combine != Combine::Set) {
      buffer.name += "_unrounded";
      buffer.role = Role::Temporary;
      const int64_t unrounded = program.add_buffer(buffer);
      retarget(program, output, unrounded);
      const Values cell = variables_over(*program.graph, buffer.shape);
      program.stores.push_back(program.assignment(output, cell, program.load(unrounded, cell)));
    }
  }
}

}  // namespace torch_ops
