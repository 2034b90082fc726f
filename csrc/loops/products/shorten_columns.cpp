// In causal attention a tile of rows needs no column past its last row. Where every use of a tile's
// columns is confined like that, the tile's buffers and loops end there, which halves the work.
//
// A mask of -inf confines nothing by itself: it makes zeros, and 0 * NaN is NaN. But the last tile
// can keep all its columns. It then meets any NaN that the others skip, and the call starts again.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/footprint.h"
#include "loops/lower.h"
#include "loops/products/contraction.h"
#include "loops/products/products.h"

namespace torch_ops {
namespace {

using BufferAxis = std::pair<int64_t, size_t>;

constexpr int kDeepestSearch = 12;

Value larger(Value a, Value b) { return a && b ? apply(Prim::Maximum, {a, b}) : a ? a : b; }

// The greatest value of `end` in the current tile; null if that does not depend on the tile.
Value in_last_row(Value end) {
  const std::optional<Interval> interval = interval_of(end, is_step_constant);
  return interval && interval->highest.node().has_step ? interval->highest : Value();
}

// The column from which on `condition` is false in all the tile's rows; null if there is none.
Value end_of_condition(Value condition, Value column) {
  for (const Value clause : clauses_of(condition)) {
    if ((!clause.is(Prim::Less) && !clause.is(Prim::LessEqual)) || clause[0].type() != Type::Int ||
        clause.node().has_load) {
      continue;
    }
    const Value margin =
        clause[1] - clause[0] + column.graph().integer(clause.is(Prim::Less) ? 0 : 1);
    // Integers wrap, so with an attribute in it the margin may not fall as the column grows.
    const Affine sum(margin);
    const bool is_plain = is_modest(sum.constant) &&
                          std::none_of(sum.terms.begin(), sum.terms.end(), [](const auto& term) {
                            return term.first.kind() == Kind::Attribute || !is_modest(term.second);
                          });
    const Value end =
        is_plain && slope(margin, column) == -1 ? in_last_row(margin + column) : Value();
    if (end) return end;
  }
  return {};
}

// Whether the node is finite for any finite values along the columns, short of overflow.
bool keeps_finite(Value node, Value column) {
  constexpr std::array kPrims = {Prim::Add, Prim::Sub,  Prim::Mul,    Prim::Fma,
                                 Prim::Neg, Prim::Tanh, Prim::Select, Prim::ToReal};
  return node.type() != Type::Real || (node.is(Prim::Div) && !node[1].uses(column)) ||
         std::any_of(kPrims.begin(), kPrims.end(), [=](Prim prim) { return node.is(prim); });
}

// The constant that a value is from some column on.
struct Tail {
  double constant;
  Value end = {};  // null if it is that everywhere
  // Only so long as certain other values are finite, as in 0 * x.
  bool is_assumed = false;
};

// The axes of a tile's buffers that have the same columns, and the loops that run along them.
class Columns {
 public:
  Columns(Program& program, const Target& target, BufferAxis seed)
      : program_(program),
        target_(target),
        writers_(stores_by_buffer(program)),
        scope_(program.buffers[seed.first].scope),
        extent_(program.buffers[seed.first].shape[seed.second]),
        axes_{seed} {}

  void shorten() {
    for (size_t known = 0; known != axes_.size() + loops_.size();) {
      known = axes_.size() + loops_.size();
      for (size_t k = 0; k < program_.stores.size(); ++k) {
        if (!follow(k)) return;
      }
    }
    std::vector<Store*> products;  // that take the columns out of the tile's buffers
    bool is_assumed = false;
    for (const auto& [k, column] : loops_) {
      Store& store = program_.stores[k];
      if (axis_along(store.buffer, store.indices, column)) continue;
      const std::optional<Tail> tail = tail_of_use(store, column);
      if (!tail || !tail->end) return;
      ends_.insert(tail->end);
      is_assumed |= tail->is_assumed;
      if (store.is_product) products.push_back(&store);
    }
    if (ends_.empty() || (is_assumed && (target_.is_gpu || products.empty()))) return;
    Value end = std::accumulate(ends_.begin(), ends_.end(), Value(), larger);
    if (is_assumed) {
      const StepLoop& tiles = program_.loops[scope_];
      const Value one = program_.graph->integer(1);
      end = select(less(tiles.step + one, tiles.end), larger(end, one), extent_);
      for (Store* product : products) product->is_half_guarded = true;
    }
    const Value length = tile_length(extent_, end);
    for (const auto& [buffer, axis] : axes_) program_.buffers[buffer].shape[axis] = length;
    for (const auto& [k, column] : loops_) {
      const Value shorter = program_.graph->variable(column[0], length);
      program_.stores[k] =
          number_domain(with_loops(program_.stores[k], column, {shorter}, shorter));
    }
  }

 private:
  // False if the store reaches the columns in a way that nothing confines.
  bool follow(size_t k) {
    const Store& store = program_.stores[k];
    for (const auto& [buffer, indices] : accesses_of(store)) {
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        const Value index = indices[axis];
        const Buffer& own = program_.buffers[buffer];
        if (axes_.count({buffer, axis}) == 0) {
          const bool joins = loops_.count(k) != 0 && loops_.at(k) == index && own.scope == scope_;
          if (joins && own.shape[axis] == extent_) axes_.insert({buffer, axis});
        } else if (index.kind() != Kind::Variable) {
          return false;
        } else if (!is_axis(index)) {
          const Value end = in_last_row(index[1]);
          if (!end) return false;
          ends_.insert(end);
        } else if (!contains(store.domain, index) || index[1] != extent_ || store.scope != scope_ ||
                   is_ordered(store, index) ||
                   loops_.try_emplace(k, index).first->second != index) {
          return false;
        }
      }
    }
    return true;
  }

  std::optional<size_t> axis_along(int64_t buffer, const Values& indices, Value column) const {
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (indices[axis] == column && axes_.count({buffer, axis}) != 0) return axis;
    }
    return std::nullopt;
  }

  // Whether it varies along the columns only with the results of products. Then it is finite in the
  // skipped columns if it is in the others, and in the last tile.
  bool is_seen_elsewhere(Value value, Value column, int depth) const {
    const Values nodes = topological({value}, [=](Value node) { return node.uses(column); });
    return depth > 0 && std::all_of(nodes.begin(), nodes.end(), [&](Value node) {
             if (node.kind() != Kind::Load) return keeps_finite(node, column);
             const std::optional<size_t> axis = axis_along(node.integer(), node.operands(), column);
             const std::vector<const Store*>& stores = writers_[node.integer()];
             return axis && std::all_of(stores.begin(), stores.end(), [&](const Store* store) {
                      return store->is_product ||
                             is_seen_elsewhere(store->value, store->indices[*axis], depth - 1);
                    });
           });
  }

  std::optional<Tail> tail_of(Value value, Value column, int depth = kDeepestSearch) const {
    if (value.is_constant()) return Tail{value.real()};
    if (depth == 0 || !value.uses(column)) return {};
    const auto of = [&](size_t k) { return tail_of(value[k], column, depth - 1); };
    // The tail of operand `k`, if it is that constant and absorbs operand `other`.
    const auto absorbing = [&](size_t k, size_t other, double constant) -> std::optional<Tail> {
      const std::optional<Tail> own = of(k);
      if (!own || own->constant != constant || !is_seen_elsewhere(value[other], column, depth))
        return {};
      return Tail{constant, own->end, true};
    };
    if (value.kind() == Kind::Load) {
      const std::optional<size_t> axis = axis_along(value.integer(), value.operands(), column);
      const std::vector<const Store*>& stores = writers_[value.integer()];
      if (!axis || stores.size() != 1 || !is_assignment(program_, *stores[0])) return {};
      return tail_of(guarded_value(*stores[0]), stores[0]->indices[*axis], depth - 1);
    }
    if (value.is(Prim::Fma)) return tail_of(unfused(value.operands()), column, depth);
    std::optional<Tail> tail;
    if (value.is(Prim::Select)) {
      const Value end = end_of_condition(value[0], column);
      if (end && (tail = of(2))) tail->end = larger(tail->end, end);
    } else if (value.is(Prim::Exp) || value.is(Prim::Neg)) {
      if ((tail = of(0)))
        tail->constant = value.is(Prim::Neg) ? -tail->constant : std::exp(tail->constant);
    } else if (value.is(Prim::Mul) || value.is(Prim::Div)) {
      tail = value.is(Prim::Div) && value[1].uses(column) ? tail : absorbing(0, 1, 0);
      if (!tail && value.is(Prim::Mul)) tail = absorbing(1, 0, 0);
    } else if (value.is(Prim::Add) || value.is(Prim::Sub)) {
      const std::optional<Tail> a = of(0), b = of(1);
      if (a && b && a->constant == 0 && b->constant == 0)
        return Tail{0, larger(a->end, b->end), a->is_assumed || b->is_assumed};
      if (a) tail = absorbing(0, 1, -INFINITY);
      if (b && !tail && value.is(Prim::Add)) tail = absorbing(1, 0, -INFINITY);
    }
    return tail;
  }

  // From where on the store changes nothing.
  std::optional<Tail> tail_of_use(const Store& store, Value column) const {
    if (store.is_check() || store.combine == Combine::Set || store.value.type() != Type::Real)
      return {};
    const double nothing = identity(*program_.graph, store.combine, Type::Real).real();
    for (const Value value :
         store.is_product ? store.value.operands() : Values{guarded_value(store)}) {
      std::optional<Tail> tail = tail_of(value, column);
      if (!tail || tail->constant != nothing) continue;
      // Zeros that are not a guard's would pass on a NaN of the other operand.
      tail->is_assumed |= store.is_product && !store.is_half_guarded;
      return tail;
    }
    return {};
  }

  Program& program_;
  const Target& target_;
  const std::vector<std::vector<const Store*>> writers_;
  const int64_t scope_;
  const Value extent_;
  std::set<BufferAxis> axes_;
  std::map<size_t, Value> loops_;  // by the position of their store
  std::set<Value> ends_;
};

}  // namespace

void shorten_columns(Program& program, const Target& target) {
  for (int64_t id = 0; id < static_cast<int64_t>(program.buffers.size()); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.scope == kTop || !program.loops[buffer.scope].tiled) continue;
    for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      if (is_call_constant(buffer.shape[axis])) Columns(program, target, {id, axis}).shorten();
    }
  }
}

}  // namespace torch_ops
