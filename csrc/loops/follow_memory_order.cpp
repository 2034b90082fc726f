// A channels-last x[b, c, i, j] becomes a row-major x[b, i, j, c], and the loops and temporaries
// that depend on it follow. Later passes then see the program that a user would have written for
// that layout.
#include <algorithm>

#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/lower.h"
#include "signature/layout.h"

namespace torch_ops {
namespace {

using Permutation = std::vector<int>;  // empty if it changes nothing

Values permuted(const Values& values, const Permutation& order) {
  if (order.empty()) return values;
  Values result;
  for (const int axis : order) result.push_back(values.at(axis));
  return result;
}

// The place of the last of `values` that passes `test`.
std::optional<ptrdiff_t> last_place(const Values& values, const ValueTest& test) {
  const auto found = std::find_if(values.rbegin(), values.rend(), test);
  return found == values.rend() ? std::nullopt : std::optional(values.rend() - found);
}

std::optional<bool> comes_later(std::optional<ptrdiff_t> a, std::optional<ptrdiff_t> b) {
  return a && b && a != b ? std::optional(a > b) : std::nullopt;
}

// The indices of the loads below `roots`. Those that vary along the most loops come first.
std::vector<Values> accesses_below(const Values& roots) {
  Values loads = topological(roots);
  loads.erase(std::remove_if(loads.begin(), loads.end(),
                             [](Value node) { return node.kind() != Kind::Load; }),
              loads.end());
  std::stable_sort(loads.begin(), loads.end(), [](Value a, Value b) {
    return a.free_variables().size() > b.free_variables().size();
  });
  std::vector<Values> accesses;
  for (const Value load : loads) accesses.push_back(load.operands());
  return accesses;
}

// For each pair of loops, the first access that has them on different axes decides. A loop that
// bounds another, or is bounded by one, keeps its place.
Values in_memory_order(const Values& loops, const std::vector<Values>& accesses) {
  const auto is_tied = [&](Value loop) {
    return std::any_of(loops.begin(), loops.end(), [=](Value other) {
      return other != loop && (other.uses(loop) || loop.uses(other));
    });
  };
  Values sorted = loops;
  sort_outermost_first(sorted, [&](Value a, Value b) -> std::optional<bool> {
    if (is_tied(a) || is_tied(b)) return std::nullopt;
    for (const Values& indices : accesses) {
      const auto axis_of = [&](Value loop) {
        return last_place(indices, [=](Value index) { return index.uses(loop); });
      };
      if (const auto is_inside = comes_later(axis_of(a), axis_of(b))) return is_inside;
    }
    return std::nullopt;
  });
  return sorted;
}

// A temporary's axes, in the order of the loops that write them.
Permutation order_written_by(const Store& store) {
  const auto loop_of = [&](int axis) {
    return last_place(store.domain, [&](Value loop) { return store.indices[axis].uses(loop); });
  };
  const AxisOrder axes = row_major(static_cast<int>(store.indices.size()));
  Permutation order(axes.begin(), axes.end());
  sort_outermost_first(order, [&](int a, int b) { return comes_later(loop_of(a), loop_of(b)); });
  return order;
}

}  // namespace

void follow_memory_order(Program& program, const Variant& variant) {
  const auto is_permuted = [](const TensorLayout& tensor) { return !tensor.order.empty(); };
  if (std::none_of(variant.tensors.begin(), variant.tensors.end(), is_permuted)) return;

  std::vector<std::optional<Permutation>> orders(program.buffers.size());
  for (size_t buffer = 0; buffer < orders.size(); ++buffer) {
    const std::optional<size_t> position = tensor_position(program, static_cast<int64_t>(buffer));
    if (position) orders[buffer] = variant.tensors.at(*position).order;
    // Its loads come before its stores, which would choose the order.
    const Buffer& view = program.buffers[buffer];
    if (view.is_view() && !view.step) orders[view.memory].emplace();
  }
  const auto order_of = [&](int64_t buffer) {
    return orders[memory_of(program, buffer)].value_or(Permutation());
  };

  Rewriter rewriter(*program.graph, [&](Value old, const Values& operands) {
    if (old.kind() == Kind::Load) {
      return program.load(old.integer(), permuted(operands, order_of(old.integer())));
    }
    // A sum that feeds a decision has one order in every kernel, whatever its layout.
    if (old.kind() != Kind::Reduce || old.order() >= Order::Sequential || operands.size() < 3) {
      return Value();
    }
    const Values loops(operands.begin() + 1, operands.end());
    return reduce(old.combine(), operands[0], in_memory_order(loops, accesses_below({operands[0]})),
                  old.order());
  });

  // In running order, so a temporary has its order before anything loads it.
  for (Store& store : program.stores) {
    store = transform(store, std::ref(rewriter));
    std::vector<Values> accesses = accesses_below(store.roots());
    if (!store.is_check() && orders[memory_of(program, store.buffer)]) {
      // A large load outranks a store that sums it.
      const bool sums = std::any_of(store.domain.begin(), store.domain.end(),
                                    [&](Value loop) { return !any_uses(store.indices, loop); });
      accesses.insert(sums ? accesses.end() : accesses.begin(),
                      permuted(store.indices, order_of(store.buffer)));
    }
    if (!store.has_fixed_order()) store.domain = in_memory_order(store.domain, accesses);
    if (!store.is_check()) {
      std::optional<Permutation>& order = orders[memory_of(program, store.buffer)];
      if (!order) order = order_written_by(store);
      store.indices = permuted(store.indices, order_of(store.buffer));
    }
    store = number_domain(store);
  }
  for (size_t buffer = 0; buffer < orders.size(); ++buffer) {
    Values& shape = program.buffers[buffer].shape;
    shape = permuted(shape, order_of(static_cast<int64_t>(buffer)));
  }
}

}  // namespace torch_ops
