#include <algorithm>
#include <cmath>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/scopes.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

// The costs of a vector's access to memory, relative to a contiguous one.
constexpr double kSumAcrossLanes = 0.75;
constexpr double kPacked = 1.5;
constexpr double kInterleaved = 2;
constexpr double kLaneByLane = 8;
constexpr double kInstruction = 0.25;
constexpr double kBroadcast = 1;
// A batch is often short, or a single element. So is a window that slides along an axis.
constexpr double kShortWaste = 3;

bool is_contiguous(Value index, Value variable) {
  while (is_folded_index(index)) index = index[0];
  const std::optional<int64_t> step = slope(index, variable);
  return step == 1 || step == -1;
}

// Whether the index has a short step, at least once its loop is split.
bool is_interleaved(Value index, Value variable) {
  while (is_folded_index(index)) index = index[0];
  if (const std::optional<int64_t> step = slope(index, variable)) {
    return *step > 1 && *step <= kLongestStep;
  }
  const Affine sum(index);
  return std::all_of(sum.terms.begin(), sum.terms.end(), [=](const auto& term) {
    return !term.first.uses(variable) || term.first == variable ||
           short_divisor(term.first, variable);
  });
}

double access_cost(const Program& program, const Nest& nest, int64_t buffer, const Values& indices,
                   Value variable) {
  const bool is_last_axis_only = !any_uses({indices.begin(), indices.end() - 1}, variable);
  if (is_last_axis_only && is_contiguous(indices.back(), variable)) return 1;
  if (is_last_axis_only && is_interleaved(indices.back(), variable)) return kInterleaved;
  return axis_to_pack(program, nest, buffer, indices, variable) ? kPacked : kLaneByLane;
}

// One of a stencil's many reads, which cost as much as vectors even where all lanes share them.
bool is_shifted(Value load) {
  return std::any_of(load.operands().begin(), load.operands().end(), [](Value index) {
    return !index.free_variables().empty() && Affine(index).constant != 0;
  });
}

class Orderer {
 public:
  Orderer(const Tree& tree, const Nest& nest)
      : tree_(tree),
        nest_(nest),
        writes_(nest.writes()),
        domain_(nest.loops()),
        nodes_(nest.nodes()),
        pair_(pair_of(tree, nest)) {}

  Value best_vector() const {
    if (!pair_.empty() && can_vectorize(pair_.back())) return pair_.back();
    Value best;
    double lowest = INFINITY;
    for (const Value variable : domain_) {
      if (!can_vectorize(variable)) continue;
      const double price = vector_cost(variable);
      if (price <= lowest) std::tie(best, lowest) = std::pair(variable, price);
    }
    return best;
  }

  // Sums go inside the vector loop, where they stay in registers.
  bool sums_inside(Value loop, Value vector) const {
    if (nest_.has_fixed_order()) return !is_indexing(loop);
    if (!is_movable(loop, vector) || is_indexing(loop) || !is_indexing(vector)) return false;
    // A sum down the columns of one large matrix is better off reading it row by row.
    const bool has_other_rows = std::any_of(domain_.begin(), domain_.end(), [=](Value other) {
      return other != vector && is_indexing(other);
    });
    return has_other_rows || !is_axis(loop) || !streams();
  }

  // So does a loop that would otherwise repeat costly work, such as channels that share indices.
  bool hoists_from(Value loop, Value vector, const Values& sums) const {
    if (!is_movable(loop, vector) || is_batch(loop)) return false;
    int64_t unchanged = 0;
    int64_t total = 0;
    for (const Value node : nodes_) {
      if (!node.uses(vector) || short_divisor(node, vector)) continue;  // splitting removes those
      const bool is_index = node.type() != Type::Real && node.node().has_load;
      const int64_t own = std::max<int64_t>(own_cost(node), is_index ? 2 : 0);
      total += own;
      const bool is_summed =
          std::any_of(sums.begin(), sums.end(), [=](Value v) { return node.uses(v); });
      if (!node.uses(loop) && !is_summed && node.kind() != Kind::Load) unchanged += own;
    }
    return tree_.target.is_worth_storing(unchanged, Storage::Register) && 4 * unchanged >= total;
  }

 private:
  bool is_batch(Value variable) const {
    const auto ends_in_it = [&](Value node) {
      return node.kind() == Kind::Load && node.operands().size() > 1 &&
             node.operands().back() == variable && shares_memory(tree_.program, node.integer());
    };
    return is_batch_variable(tree_.program, tree_.variant, variable) &&
           std::none_of(nodes_.begin(), nodes_.end(), ends_in_it);
  }

  // Whether it only shifts an index that a loop over the whole axis drives.
  bool is_window(Value variable) const {
    return std::any_of(nodes_.begin(), nodes_.end(), [&](Value node) {
      for (size_t axis = 0; node.kind() == Kind::Load && axis < node.operands().size(); ++axis) {
        const Value extent = tree_.program.buffers[node.integer()].shape[axis];
        const Values& used = node[axis].free_variables();
        if (!node[axis].node().has_load && contains(used, variable) && variable[1] != extent &&
            contains(extents_of(used), extent)) {
          return true;
        }
      }
      return false;
    });
  }

  bool is_indexing(Value variable) const {
    return nest_.is_check() || std::any_of(writes_.begin(), writes_.end(), [=](const Write* write) {
             return any_uses(write->indices, variable);
           });
  }

  bool is_movable(Value loop, Value vector) const {
    return loop != vector && !bounds_use(domain_, loop) && !contains(pair_, loop);
  }

  // Whether some load reaches a new element at every point.
  bool streams() const {
    return std::any_of(nodes_.begin(), nodes_.end(), [this](Value node) {
      return node.kind() == Kind::Load && std::all_of(domain_.begin(), domain_.end(), [=](Value v) {
               return contains(node.operands(), v);
             });
    });
  }

  // All lanes must agree on every loop's bounds.
  bool can_vectorize(Value variable) const {
    if (nest_.has_fixed_order() && !is_indexing(variable)) return false;
    return !bounds_use(domain_, variable) &&
           std::none_of(nodes_.begin(), nodes_.end(), [=](Value v) {
             return v.kind() == Kind::Variable && v != variable && v.uses(variable);
           });
  }

  double vector_cost(Value variable) const {
    double price = kInstruction;
    for (const Value node : nodes_) {
      if (node.kind() != Kind::Load) {
        price += kInstruction * static_cast<double>(own_cost(node));
      } else if (node.uses(variable)) {
        price += access_cost(tree_.program, nest_, node.integer(), node.operands(), variable);
      } else if (is_shifted(node)) {
        price += kBroadcast;
      }
    }
    for (const Write* write : writes_) {
      price += any_uses(write->indices, variable)
                   ? access_cost(tree_.program, nest_, write->buffer, write->indices, variable)
                   : kSumAcrossLanes;
    }
    if (const std::optional<int64_t> extent = fixed_extent(variable); extent && *extent > 0) {
      const auto length = static_cast<double>(*extent);
      const auto lanes = static_cast<double>(tree_.target.lanes);
      price *= (std::ceil(length / lanes) + 1) * lanes / length;
    }
    return is_batch(variable) || is_window(variable) ? price * kShortWaste : price;
  }

  const Tree& tree_;
  const Nest& nest_;
  std::vector<const Write*> writes_;
  Values domain_;
  Values nodes_;
  Values pair_;  // its rows must stay outside, and its last axis is long
};

}  // namespace

std::optional<size_t> axis_to_pack(const Program& program, const Nest& nest, int64_t buffer,
                                   const Values& indices, Value variable) {
  const bool is_outside_steps = program.buffers[buffer].scope != nest.scope;
  // What the steps pass on changes as they run, and has the layout that they chose.
  if (shares_memory(program, buffer) || (is_outside_steps && program.buffers[buffer].scope != kTop))
    return {};
  const Values loops = nest.loops();
  std::optional<size_t> found;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (!indices[axis].uses(variable)) continue;
    if (found || axis + 1 == indices.size() || !is_contiguous(indices[axis], variable)) return {};
    found = axis;
  }
  const bool repeats = std::any_of(loops.begin(), loops.end(),
                                   [&indices](Value loop) { return !any_uses(indices, loop); });
  return repeats || is_outside_steps ? found : std::nullopt;
}

Nest ordered(const Tree& tree, Nest nest) {
  const Values domain = nest.outer;
  if (nest.order() == Order::AlongRows) {
    nest.lanes = {domain.back()};
    nest.outer.pop_back();
    return nest;
  }
  const Orderer orderer(tree, nest);
  const Value vector = orderer.best_vector();
  if (!vector) return nest;
  const Values sums = those(domain, [&](Value loop) { return orderer.sums_inside(loop, vector); });
  nest.outer.clear();
  nest.lanes = {vector};
  for (const Value loop : domain) {
    if (loop == vector || contains(sums, loop)) continue;
    (orderer.hoists_from(loop, vector, sums) ? nest.inner : nest.outer).push_back(loop);
  }
  nest.inner = joined(nest.inner, sums);
  std::stable_partition(nest.outer.begin(), nest.outer.end(), is_axis);
  return nest;
}

void order_loops(Tree& tree) {
  for (Statement& phase : tree.body) {
    if (phase.as<Phase>()) phase = ordered(tree, Nest(phase)).phase();
  }
}

}  // namespace torch_ops::cpu
