// Buffers are dense, so two neighbouring axes may be taken as one, and one as two.
#include <algorithm>
#include <optional>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/polynomial.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// Up to this length a constant loop may unroll.
constexpr int64_t kLongestUnrolled = 32;

bool is_long(Value extent) { return !extent.is_constant() || extent.integer() > kLongestUnrolled; }

// Whether two sizes only ever occur together: as neighbouring axes, each with a loop of its own.
class PairFinder {
 public:
  PairFinder(const Program& program, Value outer, Value inner)
      : program_(program), outer_(outer), inner_(inner) {}

  bool holds() {
    return std::all_of(program_.buffers.begin(), program_.buffers.end(),
                       [this](const Buffer& buffer) { return are_neighbours(buffer.shape); }) &&
           std::all_of(program_.stores.begin(), program_.stores.end(),
                       [this](const Store& store) { return fits(store); });
  }

 private:
  bool is_ours(Value node) const {
    return node.kind() == Kind::Variable && (node[1] == outer_ || node[1] == inner_);
  }

  bool are_neighbours(const Values& shape) const {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool starts = shape[axis] == outer_;
      const bool ends = axis + 1 < shape.size() && shape[axis + 1] == inner_;
      if (starts != ends || (axis == 0 && shape[0] == inner_)) return false;
    }
    return true;
  }

  bool fits_access(const Values& shape, const Values& indices) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_merged = shape[axis] == outer_ || shape[axis] == inner_;
      if (is_merged != is_ours(indices[axis])) return false;
      if (!is_merged) continue;
      if (!is_axis(indices[axis]) || indices[axis][1] != shape[axis]) return false;
      const Value other = indices[shape[axis] == outer_ ? axis + 1 : axis - 1];
      if (partners_.try_emplace(indices[axis], other).first->second != other) return false;
    }
    return true;
  }

  // Loops that nothing reads only count, and need a partner all the same.
  bool fits_loops(const Values& loops, Order order) const {
    int balance = 0;
    for (const Value loop : those(loops, [this](Value v) { return is_ours(v); })) {
      const auto partner = partners_.find(loop);
      if (order >= Order::Sequential || !is_axis(loop) ||
          (partner != partners_.end() && !contains(loops, partner->second)))
        return false;
      balance += loop[1] == outer_ ? 1 : -1;
    }
    return balance == 0;
  }

  bool fits(const Store& store) {
    partners_.clear();
    const auto uses_ours = [this](const Values& values) {
      return std::any_of(values.begin(), values.end(), [this](Value v) { return is_ours(v); });
    };
    if (store.is_check() ? uses_ours(store.indices)
                         : !fits_access(program_.buffers[store.buffer].shape, store.indices))
      return false;
    const Values nodes = topological(store.roots());
    for (const Value node : nodes) {
      const bool is_fit =
          node.kind() == Kind::Load
              ? fits_access(program_.buffers[node.integer()].shape, node.operands())
              : !uses_ours(node.kind() == Kind::Reduce ? Values{node[0]} : node.operands());
      if (!is_fit) return false;
    }
    const auto has_fit_loops = [this](Value node) {
      return node.kind() != Kind::Reduce ||
             fits_loops({node.operands().begin() + 1, node.operands().end()}, node.order());
    };
    return (store.is_check() || !is_ours(store.value)) && fits_loops(store.domain, store.order) &&
           std::all_of(nodes.begin(), nodes.end(), has_fit_loops);
  }

  const Program& program_;
  const Value outer_;
  const Value inner_;
  ValueMap partners_;  // in one store
};

std::optional<std::pair<Value, Value>> pair_to_merge(const Program& program) {
  std::set<std::pair<Value, Value>> tried;
  for (const Buffer& buffer : program.buffers) {
    for (size_t axis = buffer.shape.size(); axis-- > 1;) {
      const auto pair = std::pair(buffer.shape[axis - 1], buffer.shape[axis]);
      if (pair.first != pair.second && is_long(pair.first) && is_long(pair.second) &&
          buffer.role != Role::Temporary && tried.insert(pair).second &&
          PairFinder(program, pair.first, pair.second).holds())
        return pair;
    }
  }
  return std::nullopt;
}

// The loops g and k of an index g * n + k with k < n, if together they cover `extent`.
std::optional<std::pair<Value, Value>> digits_of(Value index, Value extent) {
  const Values& loops = index.free_variables();
  if (loops.size() != 2 || index.node().has_load || !is_axis(loops[0]) || !is_axis(loops[1]))
    return {};
  for (const auto& [block, offset] :
       {std::pair(loops[0], loops[1]), std::pair(loops[1], loops[0])}) {
    if (Polynomial(index) == Polynomial(block * offset[1] + offset) &&
        Polynomial(extent) == Polynomial(block[1] * offset[1]))
      return std::pair(block, offset);
  }
  return std::nullopt;
}

Values with_digits(Values values, size_t axis, std::pair<Value, Value> digits) {
  values[axis] = digits.second;
  values.insert(values.begin() + static_cast<ptrdiff_t>(axis), digits.first);
  return values;
}

// Does nothing unless some store writes the axis in blocks, and every access can.
void split_axis(Program& program, int64_t buffer, size_t axis) {
  const Value extent = program.buffers[buffer].shape[axis];
  std::optional<std::pair<Value, Value>> lengths;
  const auto agrees = [&](Value index) {
    const auto digits = digits_of(index, extent);
    if (!digits) return false;
    lengths = lengths.value_or(std::pair(digits->first[1], digits->second[1]));
    return *lengths == std::pair(digits->first[1], digits->second[1]);
  };
  const auto is_whole = [&](const Store& store) {
    const Value index = store.indices[axis];
    return index.kind() == Kind::Variable && is_axis(index) && index[1] == extent &&
           !bounds_a_loop(store, index);
  };
  for (const Store& store : program.stores) {
    if (store.buffer == buffer && !agrees(store.indices[axis]) && !is_whole(store)) return;
  }
  if (!lengths) return;
  for (const Value node : topological(program.roots())) {
    if (node.kind() == Kind::Load && node.integer() == buffer && !agrees(node[axis])) return;
  }
  Graph& graph = *program.graph;
  for (Store& store : program.stores) {
    if (store.buffer != buffer) continue;
    auto digits = digits_of(store.indices[axis], extent);
    if (!digits) {
      digits = {graph.variable(graph.integer(0), lengths->first),
                graph.variable(graph.integer(0), lengths->second)};
      store = with_loops(store, store.indices[axis], {digits->first, digits->second},
                         digits->first * lengths->second + digits->second);
    }
    store.indices = with_digits(store.indices, axis, *digits);
  }
  program.buffers[buffer].shape = with_digits(program.buffers[buffer].shape, axis, *lengths);
  rewrite(program, [&](Value old, const Values& indices) {
    const bool is_read = old.kind() == Kind::Load && old.integer() == buffer;
    const auto digits = is_read ? digits_of(indices[axis], extent) : std::nullopt;
    return digits ? program.load(buffer, with_digits(indices, axis, *digits)) : Value();
  });
  for (Store& store : program.stores) store = number_domain(store);
}

}  // namespace

void merge_axes(Program& program) {
  if (!program.loops.empty()) return;
  Graph& graph = *program.graph;
  while (const auto pair = pair_to_merge(program)) {
    const Value outer = pair->first;
    const Value inner = pair->second;
    const Value length = outer * inner;
    for (Buffer& buffer : program.buffers) {
      for (Value& extent : buffer.shape) {
        extent = extent == outer ? graph.integer(1) : extent == inner ? length : extent;
      }
    }
    change_loops(program, [&](const Store& store, Value loop) {
      if (loop[1] != inner) return store;
      const Value merged = graph.variable(graph.integer(0), length);
      return with_loops(store, loop, {merged}, merged);
    });
    change_loops(program, [&](const Store& store, Value loop) {
      return loop[1] == outer ? with_loops(store, loop, {}, graph.integer(0)) : store;
    });
    drop_unit_axes(program);
  }
}

void split_written_axes(Program& program) {
  if (!program.loops.empty()) return;
  for (int64_t buffer = 0; buffer < static_cast<int64_t>(program.buffers.size()); ++buffer) {
    for (size_t axis = program.buffers[buffer].shape.size(); axis-- > 0;)
      split_axis(program, buffer, axis);
  }
}

}  // namespace torch_ops
