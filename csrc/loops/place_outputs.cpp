#include <algorithm>

#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// The temporary that `stores`, all those of one output, merely copy.
std::optional<int64_t> copied_temporary(const Program& program,
                                        const std::vector<const Store*>& stores) {
  if (stores.empty() || stores[0]->value.kind() != Kind::Load) return std::nullopt;
  const int64_t source = stores[0]->value.integer();
  const Buffer& buffer = program.buffers[source];
  const bool is_free = buffer.role == Role::Temporary && buffer.scope == kTop && !buffer.is_wide &&
                       !shares_memory(program, source);
  return is_free && are_copies(program, stores, source) ? std::optional(source) : std::nullopt;
}

bool is_loaded_by_others(const Program& program, int64_t buffer, int64_t reader) {
  return std::any_of(program.stores.begin(), program.stores.end(), [=](const Store& store) {
    if (store.buffer == reader) return false;
    const Values loads = loads_of(store);
    return std::any_of(loads.begin(), loads.end(), [=](Value v) { return v.integer() == buffer; });
  });
}

}  // namespace

std::optional<int64_t> only_copied_by(const Program& program, int64_t output,
                                      const std::vector<const Store*>& stores) {
  const std::optional<int64_t> source = copied_temporary(program, stores);
  return source && !is_loaded_by_others(program, *source, output) ? source : std::nullopt;
}

void place_outputs(Program& program, const Variant& variant) {
  for (const int64_t output : program.buffers_with(Role::Output)) {
    const std::vector<const Store*> stores = stores_by_buffer(program)[output];
    if (stored_dtype(program, variant, output) ==
        computed_dtype(program.buffers[output].type, variant)) {
      if (const std::optional<int64_t> source = only_copied_by(program, output, stores))
        retarget(program, *source, output);
    } else if (!stores.empty() && stores[0]->combine != Combine::Set) {
      compute_apart(program, output, "_unrounded");
    }
  }
}

}  // namespace torch_ops
