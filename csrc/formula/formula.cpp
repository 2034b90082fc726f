#include "formula/formula.h"

#include <algorithm>
#include <limits>

#include "ir/build.h"
#include "ir/print.h"
#include "signature/signature.h"

namespace torch_ops {
namespace {

constexpr size_t kMaxOperations = 50'000;
constexpr size_t kMaxStages = 1'000;
constexpr int kMaxReductionDepth = 16;
// A loop that only repeats itself never reaches the limit on distinct operations.
constexpr size_t kMaxRepeats = 500'000;
// One operation can take many nodes: an argmax copies its operand.
constexpr size_t kMaxNodes = 20 * kMaxOperations;

constexpr const char* kTooManyOperations =
    "a formula has at most 50,000 distinct operations: Python loops unroll, so write a long one "
    "with to.sum or to.stage, or call a smaller operator in a loop";

bool is_static(Value value) { return value.free_variables().empty() && !value.node().has_load; }

std::vector<Extent> extents_of(const Values& shape) {
  std::vector<Extent> extents;
  for (Value size : shape) extents.push_back({size.graph().integer(0), size});
  return extents;
}

// The variables that `store` uses and does not bind.
Values enclosing_variables(const Store& store) {
  Values enclosing;
  for (Value root : store.roots()) {
    for (Value variable : root.free_variables()) {
      if (!contains(store.domain, variable) && !contains(enclosing, variable)) {
        enclosing.push_back(variable);
      }
    }
  }
  std::sort(enclosing.begin(), enclosing.end());
  return enclosing;
}

Value unless_empty(Program& program, const Values& variables, Value value) {
  const Fault fault = {true,
                       "a maximum or minimum needs at least one element, got the range {} to {}: "
                       "guard it with to.where"};
  for (Value variable : variables) {
    value =
        unless(program, less_equal(variable[1], variable[0]), fault, variable.operands(), value);
  }
  return value;
}

}  // namespace

// New variables, which are in scope while this lives.
class Formula::Loop {
 public:
  Loop(Formula& formula, const std::vector<Extent>& extents, bool is_reduction = false)
      : formula_(formula), depth_(is_reduction ? 1 : 0) {
    if (formula.open_reductions_ + depth_ > kMaxReductionDepth) {
      throw LimitError(
          "reductions nest at most 16 deep: reduce over a tuple of extents, or split the formula");
    }
    for (const auto& [begin, end] : extents) {
      formula.require_integer(begin, "the start of a range");
      formula.require_integer(end, "an extent");
      variables_.push_back(formula.program_.graph->variable(begin, end));
    }
    Values& open = formula.open_variables_;
    open.insert(open.end(), variables_.begin(), variables_.end());
    formula.open_reductions_ += depth_;
  }

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    formula_.open_variables_.resize(formula_.open_variables_.size() - variables_.size());
    formula_.open_reductions_ -= depth_;
  }

  const Values& variables() const { return variables_; }

  Value evaluate(const Body& body) const {
    const Value value = body(variables_);
    formula_.require_in_scope(value);
    return value;
  }

 private:
  Formula& formula_;
  int depth_;
  Values variables_;
};

// Counts one operation against the limits, if it turns out to be new.
class Formula::Step {
 public:
  explicit Step(Formula& formula)
      : formula_(formula), nodes_before_(formula.program_.graph->node_count()) {}

  Value counted(Value result) const {
    const bool is_new = result.graph().node_count() > nodes_before_;
    formula_.operations_ += is_new ? 1 : 0;
    formula_.repeats_ = is_new ? 0 : formula_.repeats_ + 1;
    if (formula_.operations_ > kMaxOperations) throw LimitError(kTooManyOperations);
    if (formula_.repeats_ > kMaxRepeats) {
      throw LimitError(
          "a formula repeats at most 500,000 operations in a row that it already has: Python loops "
          "unroll, so shorten the loop or compute the value once");
    }
    return result;
  }

 private:
  Formula& formula_;
  size_t nodes_before_;
};

Formula::Formula(Program declared) : program_(std::move(declared)) {
  program_.graph->set_limit(kMaxNodes, kTooManyOperations);
}

void Formula::require_in_scope(Value value) const {
  if (&value.graph() != program_.graph.get()) {
    throw FormulaTypeError(
        "this value was kept from another formula's trace: compute it again here, or pass it in "
        "as a parameter");
  }
  for (Value variable : value.free_variables()) {
    if (!contains(open_variables_, variable)) {
      throw FormulaTypeError(
          "this value uses an index outside the reduction, stage or output that owns it: compute "
          "it inside, or keep it with to.stage");
    }
  }
}

void Formula::require_integer(Value value, const std::string& role) const {
  require_in_scope(value);
  if (value.type() != Type::Int) {
    throw FormulaTypeError(role + " must be an integer, got " + with_article(value.type()) +
                           ": divide with //, or convert with .long(), as in to.floor(p).long()");
  }
}

void Formula::require_indices(const Indexable& tensor, const Values& indices) const {
  if (indices.size() != tensor.shape.size()) {
    throw FormulaTypeError(tensor.name + " takes one index for each of its " +
                           std::to_string(tensor.shape.size()) + " named axes, got " +
                           std::to_string(indices.size()) + " (batch axes take none)");
  }
  for (Value size : tensor.shape) require_in_scope(size);
  for (Value index : tensor.outer_indices) require_in_scope(index);
  for (Value index : indices) require_integer(index, "an index of " + tensor.name);
}

Value Formula::call(std::string_view operation, const Values& operands) {
  for (Value operand : operands) require_in_scope(operand);
  const Step step(*this);
  return step.counted(operate(program_, operation, operands));
}

Value Formula::read(const Indexable& tensor, const Values& indices) {
  require_indices(tensor, indices);
  const Step step(*this);
  return step.counted(read_element(program_, tensor, indices));
}

Value Formula::reduce(Combine combine, const std::vector<Extent>& extents, const Body& body) {
  const Step step(*this);
  const Loop loop(*this, extents, true);
  const Value term = loop.evaluate(body);
  Value total = cast(term, promote(term.type(), Type::Int));
  if (!extents.empty()) total = torch_ops::reduce(combine, total, loop.variables());
  if (combine == Combine::Add) return step.counted(total);
  return step.counted(unless_empty(program_, loop.variables(), cast(total, term.type())));
}

Value Formula::position_of(Combine extreme, const Extent& extent, const Body& body) {
  const Step step(*this);
  const Loop loop(*this, {extent}, true);
  Value term = loop.evaluate(body);
  term = cast(term, promote(term.type(), Type::Int));
  const Value best = torch_ops::reduce(extreme, term, loop.variables());

  Graph& graph = *program_.graph;
  const Value position = graph.variable(extent.begin, extent.end);
  const Value candidate = substitute(term, {{loop.variables()[0], position}});
  Value matches = equal(candidate, best);
  if (term.type() == Type::Real) matches = matches | apply(Prim::IsNan, {candidate});
  const Value nowhere = graph.integer(std::numeric_limits<int64_t>::max());
  const Value first =
      torch_ops::reduce(Combine::Min, select(matches, position, nowhere), {position});
  return step.counted(unless_empty(program_, {position}, first));
}

Indexable Formula::input(size_t position, std::vector<Boundary> boundaries) {
  const int64_t id = program_.buffers_with(Role::Input).at(position);
  const Buffer& buffer = program_.buffers[id];
  return {buffer.name, id, buffer.shape, std::move(boundaries), {}, {}};
}

void Formula::add_check(Value failed, int64_t fault, Values reported) {
  Store check;
  check.guard = failed;
  check.fault = fault;
  check.indices = std::move(reported);
  program_.stores.push_back(std::move(check));
}

// A shape cannot raise, so its divisions are checked once, for the whole call.
Value Formula::without_checks(Value size) {
  if (!size.node().has_check) return size;
  return Rewriter(*program_.graph, [&](Value old, const Values& operands) {
    if (old.kind() != Kind::Checked) return Value();
    add_check(operands[1], old.integer(), {operands.begin() + 2, operands.end()});
    return operands[0];
  })(size);
}

Indexable Formula::declare_stage(const std::string& name, const Values& shape,
                                 std::vector<Boundary> boundaries) {
  if (++stages_ > kMaxStages) {
    throw LimitError(
        "a formula has at most 1,000 stages and tables: call a smaller operator in a loop");
  }
  Indexable stage = {name, kNoBuffer, {}, std::move(boundaries), {}, {}};
  for (Value size : shape) {
    require_integer(size, "a size of " + name);
    if (!is_static(size)) {
      throw FormulaTypeError("the shape of " + name +
                             " may use sizes and int attributes, but no index or element: make it "
                             "large enough for every case");
    }
    stage.shape.push_back(without_checks(size));
  }
  return stage;
}

// `store` indexes only the stage's own axes. It gains one for each enclosing index that it uses.
Indexable Formula::add_stage(Indexable stage, Store store) {
  Values shape;
  Values outer_domain;
  ValueMap renamed;
  for (Value variable : enclosing_variables(store)) {
    if (!is_static(variable[0]) || !is_static(variable[1])) {
      throw FormulaTypeError(stage.name +
                             " uses an enclosing index whose range varies, so it has no shape: "
                             "define it outside, with an axis for that index");
    }
    const Value begin = without_checks(variable[0]);
    shape.push_back(without_checks(variable[1]) - begin);
    stage.outer_indices.push_back(variable - begin);
    outer_domain.push_back(program_.graph->variable(program_.graph->integer(0), shape.back()));
    renamed[variable] = outer_domain.back() + begin;
  }
  if (!renamed.empty()) store = substitute(store, renamed);
  store.domain.insert(store.domain.begin(), outer_domain.begin(), outer_domain.end());
  store.indices.insert(store.indices.begin(), outer_domain.begin(), outer_domain.end());
  shape.insert(shape.end(), stage.shape.begin(), stage.shape.end());
  if (shape.size() > kMaxNamedAxes) {
    throw LimitError(stage.name + " has " + std::to_string(shape.size()) +
                     " axes, and a tensor at most 16: merge some");
  }
  stage.buffer = program_.add_buffer({stage.name, Role::Temporary, store.value.type(), shape});
  store.buffer = stage.buffer;
  program_.stores.push_back(std::move(store));
  return stage;
}

Indexable Formula::stage(const std::string& name, const Values& shape,
                         std::vector<Boundary> boundaries, const Body& body) {
  Indexable stage = declare_stage(name, shape, std::move(boundaries));
  const Loop loop(*this, extents_of(stage.shape));
  const Value value = loop.evaluate(body);
  return add_stage(std::move(stage), {loop.variables(), kNoBuffer, loop.variables(), value,
                                      program_.graph->boolean(true), Combine::Set});
}

Indexable Formula::scatter_add(const std::string& name, const Values& shape,
                               std::vector<Boundary> boundaries, const std::vector<Extent>& extents,
                               const Scatter& body) {
  Indexable stage = declare_stage(name, shape, std::move(boundaries));
  const Loop loop(*this, extents);
  auto [indices, value] = body(loop.variables());
  require_indices(stage, indices);
  require_in_scope(value);
  value =
      with_index_checks(program_, stage, indices, cast(value, promote(value.type(), Type::Int)));
  const Values cells = folded_indices(stage, indices);
  return add_stage(std::move(stage), {loop.variables(), kNoBuffer, cells, value,
                                      program_.graph->boolean(true), Combine::Add});
}

Indexable Formula::table(const Values& shape, std::vector<Boundary> boundaries, Values constants) {
  operations_ += constants.size();
  if (operations_ > kMaxOperations) {
    throw LimitError(
        "a formula has at most 50,000 distinct operations, and each element of a table is one: "
        "pass a large table as a tensor");
  }
  Indexable table = declare_stage("table", shape, std::move(boundaries));
  Type type = constants.empty() ? Type::Real : Type::Bool;
  for (Value constant : constants) type = promote(type, constant.type());
  table.buffer = program_.add_buffer({table.name, Role::Temporary, type, shape});
  Graph& graph = *program_.graph;
  for (size_t offset = 0; offset < constants.size(); ++offset) {
    Values indices(shape.size());
    auto rest = static_cast<int64_t>(offset);
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis].integer()) {
      indices[axis] = graph.integer(rest % shape[axis].integer());
    }
    constants[offset] = cast(constants[offset], type);
    program_.stores.push_back(
        {{}, table.buffer, indices, constants[offset], graph.boolean(true), Combine::Set});
  }
  table.constants = std::move(constants);
  return table;
}

void Formula::define_output(size_t position, const Body& body) {
  const int64_t id = program_.buffers_with(Role::Output).at(position);
  const Buffer output = program_.buffers[id];  // a copy, since the body may add buffers
  const Loop loop(*this, extents_of(output.shape));
  const Value value = loop.evaluate(body);
  if (promote(value.type(), output.type) != output.type) {
    throw FormulaTypeError("the shape string makes output " + std::to_string(position) + " " +
                           with_article(output.type) + ", got " + with_article(value.type()) +
                           ": convert it with " +
                           (output.type == Type::Int ? ".long()" : ".bool()"));
  }
  program_.stores.push_back(program_.assignment(id, loop.variables(), cast(value, output.type)));
}

void Formula::copy_to_output(size_t position, const Indexable& tensor) {
  const Values shape = program_.buffers[program_.buffers_with(Role::Output).at(position)].shape;
  const std::string output = "output " + std::to_string(position);
  if (shape.size() != tensor.shape.size()) {
    throw std::invalid_argument(output + " has " + std::to_string(shape.size()) +
                                " named axes, got " + tensor.name + " with " +
                                std::to_string(tensor.shape.size()));
  }
  require_indices(tensor, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Value excess = tensor.shape[axis] - shape[axis];
    if (excess == program_.graph->integer(0)) continue;
    const auto mismatch = [&](const std::string& expected, const std::string& found) {
      return output + " has size " + expected + " on axis " + std::to_string(axis) + ", got " +
             tensor.name + " with " + found + ": return a function of the indices to crop or pad";
    };
    if (excess.is_constant()) {
      throw std::invalid_argument(
          mismatch(describe(program_, shape[axis]), describe(program_, tensor.shape[axis])));
    }
    program_.faults.push_back({false, mismatch("{}", "{}")});
    add_check(not_equal(tensor.shape[axis], shape[axis]),
              static_cast<int64_t>(program_.faults.size()) - 1, {shape[axis], tensor.shape[axis]});
  }
  define_output(position,
                [&](const Values& indices) { return program_.load(tensor.buffer, indices); });
}

void Formula::append_output(const std::string& name, Value value) {
  require_in_scope(value);
  if (program_.buffers_with(Role::Output).size() == kMaxOutputs) {
    throw LimitError("an operator has at most 64 outputs: give them an axis, or split the formula");
  }
  const int64_t id = program_.add_buffer({name, Role::Output, value.type(), {}});
  program_.stores.push_back(program_.assignment(id, {}, value));
}

}  // namespace torch_ops
