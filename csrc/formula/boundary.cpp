#include "formula/boundary.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formula/operations.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

using Mode = Boundary::Mode;

constexpr std::array<std::pair<std::string_view, Mode>, 4> kModes = {{
    {"zeros", Mode::Number},
    {"reflect", Mode::Reflect},
    {"replicate", Mode::Replicate},
    {"circular", Mode::Circular},
}};

bool is_true(Value condition) { return condition.is_constant() && condition.integer() != 0; }

// Inside a loop over a whole axis, that axis is not empty.
bool loops_over(Value size, const Values& indices) {
  for (Value index : indices) {
    for (Value variable : index.free_variables()) {
      if (variable[1] == size && variable[0] == size.graph().integer(0)) return true;
    }
  }
  return false;
}

bool is_nonzero_number(const Boundary& boundary) {
  return boundary.mode == Mode::Number && (boundary.number != 0 || std::signbit(boundary.number));
}

Value number_as(Graph& graph, Type type, double number, const std::string& tensor) {
  if (type == Type::Real) return graph.real(number);
  if (type == Type::Bool && (number == 0 || number == 1)) return graph.boolean(number == 1);
  if (type == Type::Int && std::trunc(number) == number && number >= -0x1p63 && number < 0x1p63) {
    return graph.integer(static_cast<int64_t>(number));
  }
  throw std::invalid_argument("the boundary of " + tensor + " must be " + with_article(type) +
                              ", as its elements are, got " + std::to_string(number) +
                              ": give each tensor its own boundary with a dict");
}

// A table read at constant cells is a constant, which can then serve as an offset.
Value constant_element(const Indexable& table, const Values& cells) {
  if (table.constants.empty()) return {};
  int64_t offset = 0;
  for (size_t axis = 0; axis < cells.size(); ++axis) {
    const int64_t size = table.shape[axis].integer();
    const Value cell = cells[axis];
    if (!cell.is_constant() || cell.integer() < 0 || cell.integer() >= size) return {};
    offset = offset * size + cell.integer();
  }
  return table.constants[offset];
}

}  // namespace

Boundary parse_boundary(std::string_view name) {
  std::string choices;
  for (const auto& [known, mode] : kModes) {
    if (name == known) return {mode};
    choices += "\"" + std::string(known) + "\", ";
  }
  throw std::invalid_argument("unknown boundary \"" + std::string(name) + "\": expected " +
                              choices + "a number or None");
}

Values folded_indices(const Indexable& tensor, const Values& indices) {
  Values cells = tensor.outer_indices;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Values operands = {indices[axis], tensor.shape[axis]};
    switch (tensor.boundaries[axis].mode) {
      case Mode::Reflect:
        cells.push_back(apply(Prim::Reflect, operands));
        break;
      case Mode::Replicate:
        cells.push_back(apply(Prim::Replicate, operands));
        break;
      case Mode::Circular:
        cells.push_back(apply(Prim::Wrap, operands));
        break;
      default:
        cells.push_back(indices[axis]);
    }
  }
  return cells;
}

Value with_index_checks(Program& program, const Indexable& tensor, const Values& indices,
                        Value value) {
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Mode mode = tensor.boundaries[axis].mode;
    const Value index = indices[axis];
    const Value size = tensor.shape[axis];
    if (mode == Mode::Number || (mode != Mode::Raise && loops_over(size, indices))) continue;
    const Value inside = in_range(index, size);
    if (is_true(inside)) continue;
    const std::string place = "axis " + std::to_string(axis) + " of " + tensor.name;
    if (mode == Mode::Raise) {
      const Fault fault = {true,
                           "index {} is out of range for " + place +
                               ", whose size is {}: set boundary=, or guard it with to.where"};
      value = unless(program, ~inside, fault, {index, size}, value);
    } else {
      const Fault fault = {true, place +
                                     " is empty, so its boundary has no element to repeat: "
                                     "only \"zeros\" or a number serves an empty axis"};
      value = unless(program, less_equal(size, program.graph->integer(0)), fault, {}, value);
    }
  }
  return value;
}

Value read_element(Program& program, const Indexable& tensor, const Values& indices) {
  const Values cells = folded_indices(tensor, indices);
  if (const Value constant = constant_element(tensor, cells)) {
    return with_index_checks(program, tensor, indices, constant);
  }
  Value value = program.load(tensor.buffer, cells);
  if (tensor.outside) {
    ValueMap place;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      place[tensor.outside_indices[axis]] = indices[axis];
    }
    return select(in_range(*program.graph, indices, tensor.shape), value,
                  cast(substitute(tensor.outside, place), value.type()));
  }
  // A load is already zero out of range.
  if (std::any_of(tensor.boundaries.begin(), tensor.boundaries.end(), is_nonzero_number)) {
    for (size_t axis = indices.size(); axis-- > 0;) {
      const Boundary& boundary = tensor.boundaries[axis];
      if (boundary.mode != Mode::Number) continue;
      const Value inside = in_range(indices[axis], tensor.shape[axis]);
      if (is_true(inside)) continue;
      value = select(inside, value,
                     number_as(*program.graph, value.type(), boundary.number, tensor.name));
    }
  }
  return with_index_checks(program, tensor, indices, value);
}

}  // namespace torch_ops
