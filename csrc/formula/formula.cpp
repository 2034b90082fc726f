#include "formula/formula.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "formula/loop.h"
#include "ir/build.h"
#include "ir/print.h"
#include "signature/signature.h"

namespace torch_ops {
namespace {

constexpr size_t kMaxOperations = 50'000;
constexpr size_t kMaxStages = 1'000;
// A loop that only repeats itself never reaches the limit on distinct operations.
constexpr size_t kMaxRepeats = 500'000;
// One operation can take many nodes: an argmax copies its operand.
constexpr size_t kMaxNodes = 20 * kMaxOperations;

constexpr const char* kTooManyOperations =
    "a formula has at most 50,000 distinct operations: Python loops unroll, so write a long one "
    "with to.sum or to.stage, or call a smaller operator in a loop";

// What sizes must satisfy. Transcripts hold the names, so the messages are free to change.
const std::map<std::string_view, std::string_view> kRules = {
    {"broadcast",
     "sizes {} and {} do not broadcast: a named size never counts as 1, so add an axis with None"},
    {"equal", "expected size {}, got {}"},
    {"view", "a tensor of {} elements cannot be viewed as one of {}"},
    {"output", "an output has size {} in the shape string, but the formula returned {}"},
    {"at_most", "a size or position must be at most {}, got {}"},
    {"at_least", "a size or position must be at least {}, got {}"},
    {"assertion", "torch._assert_async got {} where it expected anything but {}"},
    {"probability", "a probability must lie between {} and {}"},
    {"divisible", "size {} does not divide into {} equal parts"},
    {"pieces", "size {} is too short for {} pieces, and their number must not depend on a call"},
    {"squeeze",
     "axis {} has a named size that is {} in this call, which squeeze cannot drop: index it with "
     "0, or give squeeze the fixed axes alone"},
};

bool is_static(Value value) { return value.free_variables().empty() && !value.node().has_load; }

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

std::vector<Extent> extents_over(const Values& shape) {
  std::vector<Extent> extents;
  for (Value size : shape) extents.push_back({size.graph().integer(0), size});
  return extents;
}

Values enclosing_variables(const std::vector<Store>& stores) {
  std::set<Value> enclosing;
  for (const Store& store : stores) {
    for (Value root : store.roots()) {
      for (Value variable : root.free_variables()) {
        if (!contains(store.domain, variable)) enclosing.insert(variable);
      }
    }
  }
  return {enclosing.begin(), enclosing.end()};
}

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
                           ": declare a tensor of indices as int64[m] in the shape string, divide "
                           "with //, or convert with .long(), as in to.floor(p).long()");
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
  if (!tensor.position.empty()) require_earlier(tensor, indices);
  const Step step(*this);
  return step.counted(read_element(program_, tensor, indices));
}

Value Formula::element(const Indexable& tensor, const Values& indices) {
  require_indices(tensor, indices);
  if (!tensor.position.empty()) require_earlier(tensor, indices);
  Indexable plain = tensor;
  plain.boundaries.assign(indices.size(), {{Boundary::Mode::Number}});
  plain.outside = {};
  const Step step(*this);
  return step.counted(read_element(program_, plain, indices));
}

void Formula::require(std::string_view rule, Value condition, Value a, Value b) {
  require_in_scope(condition);
  require_integer(a, "a size");
  require_integer(b, "a size");
  if (condition.type() != Type::Bool) throw FormulaTypeError("a requirement must be a bool");
  std::string message(kRules.at(rule));
  if (condition.is_constant(1)) return;
  if (condition.is_constant(0)) {
    for (const Value size : {a, b})
      message.replace(message.find("{}"), 2, describe(program_, size));
    throw std::invalid_argument(message);
  }
  program_.faults.push_back({false, message});
  add_check(~condition, static_cast<int64_t>(program_.faults.size()) - 1, {a, b});
  program_.stores.back().domain = enclosing_variables({program_.stores.back()});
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

// The buffer gains a leading axis for each of the enclosing indices.
void Formula::add_buffer(Indexable& stage, Type type, const Values& enclosing) {
  Values shape;
  for (Value variable : enclosing) {
    if (!is_static(variable[0]) || !is_static(variable[1])) {
      throw FormulaTypeError(stage.name +
                             " uses an enclosing index whose range varies, so it has no shape: "
                             "define it outside, with an axis for that index");
    }
    const Value begin = without_checks(variable[0]);
    shape.push_back(without_checks(variable[1]) - begin);
    stage.outer_indices.push_back(variable - begin);
  }
  shape.insert(shape.end(), stage.shape.begin(), stage.shape.end());
  if (shape.size() > kMaxNamedAxes) {
    throw LimitError(stage.name + " has " + std::to_string(shape.size()) +
                     " axes, and a tensor at most 16: merge some");
  }
  stage.buffer = program_.add_buffer({stage.name, Role::Temporary, type, shape});
}

// `store` indexes only the axes that follow those.
void Formula::add_store(const Indexable& stage, Store store, const Values& enclosing) {
  Values outer_domain;
  ValueMap renamed;
  for (Value variable : enclosing) {
    const size_t axis = outer_domain.size();
    const Value extent = program_.buffers[stage.buffer].shape[axis];
    outer_domain.push_back(program_.graph->variable(program_.graph->integer(0), extent));
    renamed[variable] = outer_domain.back() + (variable - stage.outer_indices[axis]);
  }
  if (!renamed.empty()) store = substitute(store, renamed);
  store.domain.insert(store.domain.begin(), outer_domain.begin(), outer_domain.end());
  store.indices.insert(store.indices.begin(), outer_domain.begin(), outer_domain.end());
  store.buffer = stage.buffer;
  program_.stores.push_back(std::move(store));
}

Indexable Formula::add_stage(Indexable stage, std::vector<Store> stores) {
  const Values enclosing = enclosing_variables(stores);
  add_buffer(stage, stores[0].value.type(), enclosing);
  for (Store& store : stores) add_store(stage, std::move(store), enclosing);
  return stage;
}

Indexable Formula::stage(const std::string& name, const Values& shape,
                         std::vector<Boundary> boundaries, const Body& body) {
  Indexable stage = declare_stage(name, shape, std::move(boundaries));
  const Loop loop(*this, extents_over(stage.shape));
  const Value value = loop.evaluate(body);
  stage.is_number = value.is_constant();
  return add_stage(std::move(stage), {program_.assignment(kNoBuffer, loop.variables(), value)});
}

Store Formula::scatter_store(const Indexable& stage, const std::vector<Extent>& extents,
                             const Scatter& body) {
  const Loop loop(*this, extents);
  auto [indices, value] = body(loop.variables());
  require_indices(stage, indices);
  require_in_scope(value);
  value = with_mirror_signs(stage, indices, cast(value, promote(value.type(), Type::Int)));
  value = with_index_checks(program_, stage, indices, value);
  const Values cells = folded_indices(stage, indices);
  return {loop.variables(), kNoBuffer, cells, value, program_.graph->boolean(true), Combine::Add};
}

Indexable Formula::scatter(Combine combine, const std::string& name, const Values& shape,
                           std::vector<Boundary> boundaries, const std::vector<Extent>& extents,
                           const Scatter& body) {
  const Indexable stage = declare_stage(name, shape, std::move(boundaries));
  Store store = scatter_store(stage, extents, body);
  store.combine = combine;
  if (combine == Combine::Add) return add_stage(stage, {std::move(store)});
  store.value = apply(Prim::Detach, {store.value});
  // To every pass, an element that no store reaches is zero.
  const Loop loop(*this, extents_over(stage.shape));
  Store start = program_.assignment(kNoBuffer, loop.variables(),
                                    identity(*program_.graph, combine, store.value.type()));
  start.combine = combine;
  return add_stage(stage, {std::move(start), std::move(store)});
}

// The assignment of the tensor's elements to a buffer that is yet to be named.
Store Formula::copy_of(const Indexable& tensor, const Values& shape, Type type) {
  const Loop loop(*this, extents_over(shape));
  Values cell = tensor.outer_indices;
  cell.insert(cell.end(), loop.variables().begin(), loop.variables().end());
  return program_.assignment(kNoBuffer, loop.variables(),
                             cast(program_.load(tensor.buffer, cell), type));
}

Indexable Formula::scatter_onto(const std::string& name, const Indexable& base,
                                const std::vector<Boundary>& boundaries,
                                const std::vector<Extent>& extents, const Scatter& body) {
  require_whole(base);
  const bool inherits = boundaries.empty();
  if (!inherits && boundaries.size() != base.shape.size()) {
    throw std::invalid_argument(name + " needs one boundary for each axis");
  }
  Indexable stage = declare_stage(name, base.shape, inherits ? base.boundaries : boundaries);
  if (inherits)
    std::tie(stage.outside, stage.outside_indices) = std::tie(base.outside, base.outside_indices);
  Store terms = scatter_store(stage, extents, body);
  const Type type = promote(terms.value.type(), program_.buffers[base.buffer].type);
  terms.value = cast(terms.value, type);
  Store copy = copy_of(base, base.shape, type);
  copy.combine = Combine::Add;
  return add_stage(std::move(stage), {copy, terms});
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
  const Loop loop(*this, extents_over(output.shape));
  const Value value = loop.evaluate(body);
  if (promote(value.type(), output.type) != output.type) {
    throw FormulaTypeError("the shape string makes output " + std::to_string(position) + " " +
                           with_article(output.type) + ", got " + with_article(value.type()) +
                           ": convert it with " +
                           (output.type == Type::Int ? ".long()" : ".bool()"));
  }
  program_.stores.push_back(program_.assignment(id, loop.variables(), cast(value, output.type)));
}

void Formula::require_whole(const Indexable& tensor) const {
  require_indices(tensor, tensor.shape);
  if (tensor.position.empty()) return;
  throw std::invalid_argument(tensor.name +
                              " may read only its earlier elements, not all of itself");
}

// Where the sizes cannot be compared yet, the call compares them.
void Formula::require_shape(const Indexable& tensor, const Values& shape, const std::string& owner,
                            const std::string& remedy) {
  if (shape.size() != tensor.shape.size()) {
    throw std::invalid_argument(owner + " has " + std::to_string(shape.size()) +
                                " named axes, got " + tensor.name + " with " +
                                std::to_string(tensor.shape.size()));
  }
  require_whole(tensor);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Value excess = tensor.shape[axis] - shape[axis];
    if (excess == program_.graph->integer(0)) continue;
    const auto mismatch = [&](const std::string& expected, const std::string& found) {
      return owner + " has size " + expected + " on axis " + std::to_string(axis) + ", got " +
             tensor.name + " with " + found + ": " + remedy;
    };
    if (excess.is_constant()) {
      throw std::invalid_argument(
          mismatch(describe(program_, shape[axis]), describe(program_, tensor.shape[axis])));
    }
    program_.faults.push_back({false, mismatch("{}", "{}")});
    add_check(not_equal(tensor.shape[axis], shape[axis]),
              static_cast<int64_t>(program_.faults.size()) - 1, {shape[axis], tensor.shape[axis]});
  }
}

void Formula::copy_to_output(size_t position, const Indexable& tensor) {
  const Values shape = program_.buffers[program_.buffers_with(Role::Output).at(position)].shape;
  require_shape(tensor, shape, "output " + std::to_string(position),
                "return a function of the indices to crop or pad");
  define_output(position, [&](const Values& indices) {
    Values cell = tensor.outer_indices;
    cell.insert(cell.end(), indices.begin(), indices.end());
    return program_.load(tensor.buffer, cell);
  });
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
