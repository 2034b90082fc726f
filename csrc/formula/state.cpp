// Scans and recurrences. Both become a buffer with an axis for the steps, whose stores load it.
#include <algorithm>
#include <utility>

#include "formula/loop.h"
#include "ir/affine.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

// Puts the axis of a scan's steps before those of the store.
Store at_step(Store store, const Values& loops, Value index) {
  store.domain.insert(store.domain.begin(), loops.begin(), loops.end());
  store.indices.insert(store.indices.begin(), index);
  return store;
}

// The elements that a tensor with the axis of the steps has at one of them.
Indexable slice(Indexable whole, Value index) {
  whole.outer_indices.push_back(index);
  whole.shape.erase(whole.shape.begin());
  return whole;
}

Values with_first(Value first, Values rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

}  // namespace

// Takes back all that has been built since it was made.
class Formula::Attempt {
 public:
  explicit Attempt(Formula& formula)
      : formula_(formula),
        buffers_(formula.program_.buffers.size()),
        stores_(formula.program_.stores.size()),
        stages_(formula.stages_),
        operations_(formula.operations_) {}

  void undo() const {
    formula_.program_.buffers.resize(buffers_);
    formula_.program_.stores.resize(stores_);
    formula_.stages_ = stages_;
    formula_.operations_ = operations_;
  }

 private:
  Formula& formula_;
  size_t buffers_, stores_, stages_, operations_;
};

// A state has one slot more than there are steps. Step t reads slot t and writes slot t + 1, or
// the other way round, so no step is a special case.
Scanned Formula::scan(Value steps, const std::vector<Indexable>& initial, Recurrence order,
                      const ScanBody& body) {
  if (open_variables_.size() != open_scans_) {
    throw FormulaTypeError(
        "to.scan stands at the top of a formula or of a step, not inside a function of indices: "
        "give its state an axis for that index, or use to.recurrence");
  }
  Graph& graph = *program_.graph;
  const Values enclosing = open_variables_;
  steps = declare_stage("the steps of to.scan", {steps}, {}).shape[0];
  program_.faults.push_back({false, "to.scan cannot take {} steps"});
  add_check(less(steps, graph.integer(0)), static_cast<int64_t>(program_.faults.size()) - 1,
            {steps});

  std::vector<Type> types;
  for (const Indexable& part : initial) {
    require_whole(part);
    types.push_back(program_.buffers[part.buffer].type);
  }
  const Attempt attempt(*this);
  std::vector<Indexable> histories;
  Scanned stepped;
  Value step;
  for (bool is_settled = false; !is_settled;) {
    attempt.undo();
    histories.clear();
    for (const Indexable& part : initial) {
      const size_t k = histories.size();
      Indexable& history = histories.emplace_back(part);
      history.name = initial.size() == 1 ? "state" : "state" + std::to_string(k);
      history.shape = with_first(steps + graph.integer(1), part.shape);
      history.outer_indices = history.constants = {};
      history.is_number = false;
      add_buffer(history, types[k], enclosing);
      program_.buffers[history.buffer].recurrence = order;
    }
    const Loop loop(*this, {{graph.integer(0), steps}});
    step = loop.variables()[0];
    std::vector<Indexable> states;
    for (const Indexable& history : histories) {
      states.push_back(slice(history, step + graph.integer(order.is_reversed ? 1 : 0)));
    }
    ++open_scans_;
    try {
      stepped = body(step, states);
    } catch (...) {
      --open_scans_;
      throw;
    }
    --open_scans_;

    is_settled = true;
    for (size_t k = 0; k < initial.size(); ++k) {
      const Indexable& next = stepped.states.at(k);
      require_shape(next, initial[k].shape, "the " + histories[k].name + " of to.scan",
                    "a state keeps the shape of its initial value");
      const Type type = promote(types[k], program_.buffers[next.buffer].type);
      if (type != types[k] && !initial[k].is_number) {
        throw FormulaTypeError("the " + histories[k].name + " of to.scan starts as " +
                               with_article(types[k]) + ", but the step returns " +
                               with_article(type) +
                               ": convert one of them with .float() or .long()");
      }
      is_settled &= type == std::exchange(types[k], type);
    }
    for (const Indexable& record : stepped.records) require_whole(record);
  }

  const Value first = order.is_reversed ? steps : graph.integer(0);
  const Value next = step + graph.integer(order.is_reversed ? 0 : 1);
  Scanned result;
  for (size_t k = 0; k < initial.size(); ++k) {
    const auto copy = [&](const Indexable& from) {
      return copy_of(from, initial[k].shape, types[k]);
    };
    add_store(histories[k], at_step(copy(initial[k]), {}, first), enclosing);
    add_store(histories[k], at_step(copy(stepped.states[k]), {step}, next), enclosing);
    result.states.push_back(slice(histories[k], steps - first));
  }
  for (const Indexable& record : stepped.records) {
    std::vector<Boundary> boundaries =
        record.outside ? std::vector<Boundary>(record.shape.size()) : record.boundaries;
    boundaries.insert(boundaries.begin(), Boundary());
    const Store copy = copy_of(record, record.shape, program_.buffers[record.buffer].type);
    result.records.push_back(
        add_stage(declare_stage("record", with_first(steps, record.shape), boundaries),
                  {at_step(copy, {step}, step)}));
  }
  return result;
}

Indexable Formula::boundary_function(size_t rank, const Body& body) {
  // Nothing may be proved from these bounds, since the function is read at any index.
  const Extent anywhere{program_.graph->integer(INT64_MIN), program_.graph->integer(INT64_MAX)};
  const Loop loop(*this, std::vector(rank, anywhere));
  const size_t buffers = program_.buffers.size();
  Indexable function;
  function.outside = loop.evaluate(body);
  function.outside_indices = loop.variables();
  if (program_.buffers.size() != buffers) {
    throw FormulaTypeError("the function of a boundary makes no stage: define that before it");
  }
  return function;
}

Indexable Formula::recurrence(const std::string& name, const Values& shape,
                              std::vector<Boundary> boundaries, const Indexable& outside,
                              Recurrence order, const RecurrenceBody& body) {
  Indexable declared = declare_stage(name, shape, std::move(boundaries));
  if (!outside.outside_indices.empty()) {
    if (outside.outside_indices.size() != shape.size())
      throw std::invalid_argument(name + " has a boundary of another rank");
    declared.outside = outside.outside;
    declared.outside_indices = outside.outside_indices;
  }
  Type type = outside.outside.type();
  Values enclosing;
  for (const Attempt attempt(*this);; attempt.undo()) {
    Indexable stage = declared;
    add_buffer(stage, type, enclosing);
    program_.buffers[stage.buffer].recurrence = order;
    const Loop loop(*this, extents_over(stage.shape));
    Indexable self = stage;
    self.position = loop.variables();
    const Value value = loop.evaluate([&](const Values& indices) { return body(self, indices); });
    Store store = program_.assignment(kNoBuffer, loop.variables(), value);
    store.domain.insert(store.domain.end(), enclosing.begin(), enclosing.end());
    const Values further = enclosing_variables({store});
    if (further.empty() && promote(type, value.type()) == type) {
      add_store(stage, program_.assignment(kNoBuffer, loop.variables(), cast(value, type)),
                enclosing);
      return stage;
    }
    type = promote(type, value.type());
    enclosing.insert(enclosing.end(), further.begin(), further.end());
    std::sort(enclosing.begin(), enclosing.end());
  }
}

void Formula::require_earlier(const Indexable& self, const Values& indices) const {
  const bool is_reversed = program_.buffers[self.buffer].recurrence->is_reversed;
  const Values cells = folded_indices(self, indices);
  std::string remedy = "an element cannot depend on itself";
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Value own = self.position[axis];
    require_in_scope(own);
    const auto comes_before = [&](Value index, int64_t margin) {
      return is_reversed ? always_at_most(own, index, margin) : always_at_most(index, own, margin);
    };
    const Value cell = cells[self.outer_indices.size() + axis];
    if (comes_before(cell, -1)) return;
    if (comes_before(cell, 0)) continue;
    remedy = is_folded_index(cell) && comes_before(indices[axis], 0)
                 ? "the boundary of axis " + std::to_string(axis) +
                       " decides the order, so it must be a number or a function"
                 : "bound the index with to." + std::string(is_reversed ? "maximum" : "minimum") +
                       ", or change reverse=";
    break;
  }
  throw std::invalid_argument("a recurrence may read only its " +
                              std::string(is_reversed ? "later" : "earlier") +
                              " elements, in row-major order, and this read of " + self.name +
                              " cannot be proved to be one: " + remedy);
}

}  // namespace torch_ops
