// Boundaries: what a read or write out of range means. Each lowers to an index map and a guard.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"

namespace torch_ops {

struct BoundaryRule {
  // Transcripts store these by number.
  enum class Mode : uint8_t {
    Raise,
    Number,
    Reflect,
    Replicate,
    Circular,
    Symmetric,
    Antisymmetric
  };
  Mode mode = Mode::Raise;
  double number = 0;
};

// The rule on one axis, or below it if another holds above it.
struct Boundary : BoundaryRule {
  std::optional<BoundaryRule> high = {};
};

// "zeros", "reflect" and so on. Any other name throws std::invalid_argument.
BoundaryRule parse_boundary(std::string_view name);

// What a formula can index: an input, a stage or a table.
struct Indexable {
  std::string name;
  int64_t buffer = kNoBuffer;
  Values shape;
  std::vector<Boundary> boundaries;  // one per axis of `shape`
  // A stage that uses enclosing indices gains a leading axis for each, which is read at these.
  Values outer_indices;
  Values constants;  // a table's elements, row-major
  // A boundary that is a function: its value at these variables.
  Value outside = {};
  Values outside_indices = {};
  Values position = {};    // of the element being defined, while a recurrence reads itself
  bool is_number = false;  // all its elements are one constant
};

// The cells that `indices` stand for. Under a number they stay out of range, so a store drops them.
Values folded_indices(const Indexable& tensor, const Values& indices);

// `value`, negated for each antisymmetric mirror between `indices` and their cell.
Value with_mirror_signs(const Indexable& tensor, const Values& indices, Value value);

// `value`, which raises IndexError where `indices` stand for nothing.
Value with_index_checks(Program& program, const Indexable& tensor, const Values& indices,
                        Value value);

// tensor[indices]. Where several axes with numbers are out of range, the first one's is read.
Value read_element(Program& program, const Indexable& tensor, const Values& indices);

}  // namespace torch_ops
