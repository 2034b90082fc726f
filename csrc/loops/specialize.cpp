#include <utility>

#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

bool has_bit(uint64_t bits, size_t position) { return (bits >> position & 1) != 0; }

Values picked(const Values& values, uint64_t bits) {
  Values kept;
  for (size_t k = 0; k < values.size(); ++k) {
    if (has_bit(bits, k)) kept.push_back(values[k]);
  }
  return kept;
}

// A temporary spans the batch axes of what it is computed from.
std::vector<TensorLayout> buffer_layouts(const Program& program, const Variant& variant) {
  std::vector<TensorLayout> layouts(program.buffers.size());
  size_t position = 0;
  for (const Role role : {Role::Input, Role::Output}) {
    for (const int64_t buffer : program.buffers_with(role)) {
      layouts[buffer] = variant.tensors.at(position++);
    }
  }
  // A loop passes them on to its earlier stores too.
  for (bool has_news = true; std::exchange(has_news, false);) {
    for (const Store& store : program.stores) {
      if (store.is_check() || program.buffers[store.buffer].role != Role::Temporary) continue;
      uint64_t& axes = layouts[memory_of(program, store.buffer)].batch_axes;
      for (const Value load : loads_of(store)) {
        const uint64_t more = layouts[memory_of(program, load.integer())].batch_axes & ~axes;
        has_news |= more != 0 && !program.loops.empty();
        axes |= more;
      }
    }
  }
  for (int64_t id = 0; id < static_cast<int64_t>(layouts.size()); ++id)
    layouts[id] = layouts[memory_of(program, id)];
  return layouts;
}

}  // namespace

void specialize(Program& program, const Variant& variant) {
  Graph& graph = *program.graph;
  Values extents;
  Values batch;
  for (int axis = 0; axis < variant.batch_rank; ++axis) {
    extents.push_back(graph.size(static_cast<int64_t>(program.sizes.size())));
    batch.push_back(graph.variable(graph.integer(0), extents.back()));
    program.sizes.push_back("batch" + std::to_string(axis));
  }
  const std::vector<TensorLayout> layouts = buffer_layouts(program, variant);

  rewrite(program, [&](Value old, const Values& indices) {
    if (old.kind() != Kind::Load) return Value();
    const TensorLayout& layout = layouts[old.integer()];
    const uint64_t constant = layout.constant_axes;
    const Values& shape = program.buffers[old.integer()].shape;
    const Value load = program.load(
        old.integer(), joined(picked(batch, layout.batch_axes), picked(indices, ~constant)));
    return select(in_range(graph, picked(indices, constant), picked(shape, constant)), load,
                  graph.zero(old.type()));
  });

  for (Store& store : program.stores) {
    const bool is_temporary =
        !store.is_check() && program.buffers[store.buffer].role == Role::Temporary;
    const Values own =
        store.is_check() ? Values() : picked(batch, layouts[store.buffer].batch_axes);
    Values looped;
    for (const Value variable : batch) {
      if (store.is_check() && !any_uses(store.roots(), variable)) {
        store.guard = store.guard & less(variable[0], variable[1]);
      } else if (!is_temporary || contains(own, variable)) {
        looped.push_back(variable);
      }
    }
    if (!store.is_check() && looped != own) store.combine = Combine::Add;
    store.domain = joined(looped, store.domain);
    store.indices = joined(own, store.indices);
    store = number_domain(store);
  }

  for (size_t k = 0; k < layouts.size(); ++k) {
    Values& shape = program.buffers[k].shape;
    shape = joined(picked(extents, layouts[k].batch_axes),
                   picked(shape, ~uint64_t{layouts[k].constant_axes}));
  }
}

}  // namespace torch_ops
