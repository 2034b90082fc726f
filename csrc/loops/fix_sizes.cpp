#include <algorithm>

#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

Values kept_axes(const Values& values, const std::vector<bool>& dropped) {
  Values kept;
  for (size_t axis = 0; axis < values.size(); ++axis) {
    if (!dropped[axis]) kept.push_back(values[axis]);
  }
  return kept;
}

}  // namespace

void fix_sizes(Program& program, const Variant& variant) {
  if (variant.fixed_sizes.empty()) return;
  rewrite_with_shapes(program, [&](Value old, const Values& /*operands*/) {
    const int64_t fixed = old.kind() == Kind::Size ? variant.fixed_sizes.at(old.integer()) : 0;
    return fixed > 0 ? program.graph->integer(fixed) : Value();
  });
}

void drop_unit_axes(Program& program) {
  std::vector<std::vector<bool>> dropped;
  bool drops_any = false;
  for (const auto& stores : stores_by_buffer(program)) {
    const Values& shape = program.buffers[dropped.size()].shape;
    const bool is_shared = shares_memory(program, static_cast<int64_t>(dropped.size()));
    std::vector<bool>& axes = dropped.emplace_back();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      // A loop that `unroll` has left keeps its axis, or an assignment would look like a sum.
      const auto is_at_zero = [=](const Store* store) {
        return store->indices[axis].is_constant(0);
      };
      axes.push_back(shape[axis].is_constant(1) && !is_shared &&
                     std::all_of(stores.begin(), stores.end(), is_at_zero));
      drops_any |= axes.back();
    }
  }
  if (!drops_any) return;

  Graph& graph = *program.graph;
  rewrite(program, [&](Value old, const Values& indices) {
    if (old.kind() != Kind::Load) return Value();
    const std::vector<bool>& axes = dropped[old.integer()];
    Value inside = graph.boolean(true);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis]) inside = inside & in_range(indices[axis], graph.integer(1));
    }
    return select(inside, program.load(old.integer(), kept_axes(indices, axes)),
                  graph.zero(old.type()));
  });
  for (Store& store : program.stores) {
    if (!store.is_check()) store.indices = kept_axes(store.indices, dropped[store.buffer]);
  }
  for (size_t buffer = 0; buffer < dropped.size(); ++buffer) {
    program.buffers[buffer].shape = kept_axes(program.buffers[buffer].shape, dropped[buffer]);
  }
}

}  // namespace torch_ops
