// In causal attention a tile of rows needs no column past its last row. Where every use of a tile's
// columns is confined like that, the tile's buffers and loops end there, which halves the work.
#include <algorithm>
#include <numeric>

#include "ir/affine.h"
#include "ir/build.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/footprint.h"
#include "loops/products/contraction.h"
#include "loops/products/products.h"

namespace torch_ops {
namespace {

using BufferAxis = std::pair<int64_t, size_t>;

Value larger(Value a, Value b) { return a && b ? apply(Prim::Maximum, {a, b}) : Value(); }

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

// The same for where `value` is `nothing`.
Value end_of_value(Value value, Value nothing, Value column) {
  if (value.is(Prim::Add) && nothing.is_constant(0) && value[1].is(Prim::Select)) {
    return larger(end_of_value(value[0], nothing, column), end_of_value(value[1], nothing, column));
  }
  return value.is(Prim::Select) && value[2] == nothing ? end_of_condition(value[0], column)
                                                       : Value();
}

// The axes of a tile's buffers that have the same columns, and the loops that run along them.
class Columns {
 public:
  Columns(Program& program, BufferAxis seed)
      : program_(program),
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
    for (const auto& [k, column] : loops_) {
      const Store& store = program_.stores[k];
      const auto is_written = [&, own = column](const BufferAxis& axis) {
        return axis.first == store.buffer && store.indices[axis.second] == own;
      };
      if (std::none_of(axes_.begin(), axes_.end(), is_written))
        ends_.push_back(end_of_use(store, column));
    }
    if (ends_.empty() || contains(ends_, Value())) return;
    const std::set<Value> distinct(ends_.begin(), ends_.end());
    const Value end = std::accumulate(distinct.begin(), distinct.end(), *distinct.begin(), larger);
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
          ends_.push_back(in_last_row(index[1]));
        } else if (!contains(store.domain, index) || index[1] != extent_ || store.scope != scope_ ||
                   is_ordered(store, index) ||
                   loops_.try_emplace(k, index).first->second != index) {
          return false;
        }
      }
    }
    return true;
  }

  // The column from which on the store adds nothing.
  Value end_of_use(const Store& store, Value column) const {
    if (store.is_check() || store.combine == Combine::Set) return {};
    const Value nothing = identity(*program_.graph, store.combine, store.value.type());
    if (!store.is_product) return end_of_value(guarded_value(store), nothing, column);
    // Zeros that are not a guard's would pass on a NaN of the other operand.
    for (const Value operand : store.is_half_guarded ? store.value.operands() : Values()) {
      const std::vector<const Store*> writers = stores_by_buffer(program_)[operand.integer()];
      const auto place = std::find(operand.operands().begin(), operand.operands().end(), column);
      const size_t axis = place - operand.operands().begin();
      if (writers.size() != 1 || axes_.count({operand.integer(), axis}) == 0 ||
          !is_assignment(program_, *writers[0])) {
        continue;
      }
      const Value end = end_of_value(writers[0]->value, nothing, writers[0]->indices[axis]);
      if (end) return end;
    }
    return {};
  }

  Program& program_;
  const int64_t scope_;
  const Value extent_;
  std::set<BufferAxis> axes_;
  std::map<size_t, Value> loops_;  // by the position of their store
  Values ends_;                    // null for a use that has none
};

}  // namespace

void shorten_columns(Program& program) {
  for (int64_t id = 0; id < static_cast<int64_t>(program.buffers.size()); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.scope == kTop || !program.loops[buffer.scope].tiled) continue;
    for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      if (is_call_constant(buffer.shape[axis])) Columns(program, {id, axis}).shorten();
    }
  }
}

}  // namespace torch_ops
