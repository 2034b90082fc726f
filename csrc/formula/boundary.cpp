#include "formula/boundary.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formula/operations.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

using Mode = Boundary::Mode;

constexpr std::array<std::pair<std::string_view, Mode>, 6> kModes = {{
    {"zeros", Mode::Number},
    {"reflect", Mode::Reflect},
    {"replicate", Mode::Replicate},
    {"circular", Mode::Circular},
    {"symmetric", Mode::Symmetric},
    {"antisymmetric", Mode::Antisymmetric},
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

bool is_nonzero_number(const BoundaryRule& rule) {
  return rule.mode == Mode::Number && (rule.number != 0 || std::signbit(rule.number));
}

bool has_nonzero_number(const Boundary& boundary) {
  return is_nonzero_number(boundary) || (boundary.high && is_nonzero_number(*boundary.high));
}

// Whether no single primitive folds an index, so that a loop would not find its interior.
bool is_composed(const Boundary& boundary) {
  return boundary.high || boundary.mode == Mode::Symmetric || boundary.mode == Mode::Antisymmetric;
}

Value is_below(Value index) { return less(index, index.graph().integer(0)); }

// The place within an axis and its mirror image.
Value phase_of(Value index, Value size) { return apply(Prim::Wrap, {index, size + size}); }

Value folded(Mode mode, Value index, Value size) {
  switch (mode) {
    case Mode::Reflect:
      return apply(Prim::Reflect, {index, size});
    case Mode::Replicate:
      return apply(Prim::Replicate, {index, size});
    case Mode::Circular:
      return apply(Prim::Wrap, {index, size});
    case Mode::Symmetric:
    case Mode::Antisymmetric: {
      const Value phase = phase_of(index, size);
      return apply(Prim::Minimum, {phase, size + size - size.graph().integer(1) - phase});
    }
    default:
      return index;
  }
}

// Each rule of an axis, and whether it is the one for `index`. Format 1 depends on the order in
// which nodes are made, so a single rule makes none: its condition is empty.
struct End {
  BoundaryRule rule;
  struct Condition {
    Value value;
    Value operator&(Value other) const { return value ? value & other : other; }
  } holds;
};

std::vector<End> ends_of(const Boundary& boundary, Value index) {
  if (!boundary.high) return {{boundary, {}}};
  return {{boundary, {is_below(index)}}, {*boundary.high, {~is_below(index)}}};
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

BoundaryRule parse_boundary(std::string_view name) {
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
    const Boundary& boundary = tensor.boundaries[axis];
    const Value index = indices[axis];
    const Value cell = folded(boundary.mode, index, tensor.shape[axis]);
    cells.push_back(boundary.high ? select(is_below(index), cell,
                                           folded(boundary.high->mode, index, tensor.shape[axis]))
                                  : cell);
  }
  return cells;
}

Value with_mirror_signs(const Indexable& tensor, const Values& indices, Value value) {
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    for (const auto& [rule, holds] : ends_of(tensor.boundaries[axis], indices[axis])) {
      if (rule.mode != Mode::Antisymmetric) continue;
      if (value.type() == Type::Bool) {
        throw std::invalid_argument(tensor.name +
                                    " holds bools, which \"antisymmetric\" cannot negate");
      }
      const Value size = tensor.shape[axis];
      value = select(holds & less_equal(size, phase_of(indices[axis], size)), -value, value);
    }
  }
  return value;
}

Value with_index_checks(Program& program, const Indexable& tensor, const Values& indices,
                        Value value) {
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Value index = indices[axis];
    const Value size = tensor.shape[axis];
    for (const auto& [rule, holds] : ends_of(tensor.boundaries[axis], index)) {
      const Mode mode = rule.mode;
      if (mode == Mode::Number || (mode != Mode::Raise && loops_over(size, indices))) continue;
      const Value inside = in_range(index, size);
      if (is_true(inside)) continue;
      const std::string place = "axis " + std::to_string(axis) + " of " + tensor.name;
      if (mode == Mode::Raise) {
        const Fault fault = {true,
                             "index {} is out of range for " + place +
                                 ", whose size is {}: set boundary=, or guard it with to.where"};
        value = unless(program, holds & ~inside, fault, {index, size}, value);
      } else {
        const Fault fault = {true, place +
                                       " is empty, so its boundary has no element to repeat: "
                                       "only \"zeros\" or a number serves an empty axis"};
        value =
            unless(program, holds & less_equal(size, program.graph->integer(0)), fault, {}, value);
      }
    }
  }
  return value;
}

Value read_element(Program& program, const Indexable& tensor, const Values& indices) {
  const Values cells = folded_indices(tensor, indices);
  if (const Value constant = constant_element(tensor, cells)) {
    return with_index_checks(program, tensor, indices,
                             with_mirror_signs(tensor, indices, constant));
  }
  Value value = with_mirror_signs(tensor, indices, program.load(tensor.buffer, cells));
  if (std::any_of(tensor.boundaries.begin(), tensor.boundaries.end(), is_composed)) {
    Values plain = cells;
    Value inside = program.graph->boolean(true);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (!is_composed(tensor.boundaries[axis])) continue;
      plain[tensor.outer_indices.size() + axis] = indices[axis];
      inside = inside & in_range(indices[axis], tensor.shape[axis]);
    }
    value = select(inside, program.load(tensor.buffer, plain), value);
  }
  if (tensor.outside) {
    ValueMap place;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      place[tensor.outside_indices[axis]] = indices[axis];
    }
    return select(in_range(*program.graph, indices, tensor.shape), value,
                  cast(substitute(tensor.outside, place), value.type()));
  }
  // A load is already zero out of range.
  if (std::any_of(tensor.boundaries.begin(), tensor.boundaries.end(), has_nonzero_number)) {
    for (size_t axis = indices.size(); axis-- > 0;) {
      for (const auto& [rule, holds] : ends_of(tensor.boundaries[axis], indices[axis])) {
        if (rule.mode != Mode::Number) continue;
        const Value inside = in_range(indices[axis], tensor.shape[axis]);
        if (is_true(inside)) continue;
        value = select(holds.value ? inside | ~holds.value : inside, value,
                       number_as(*program.graph, value.type(), rule.number, tensor.name));
      }
    }
  }
  return with_index_checks(program, tensor, indices, value);
}

}  // namespace torch_ops
