// The builder behind tracing: each method is one construct of the formula language.
//
// Misuse throws FormulaTypeError or std::invalid_argument, and a formula that is too large
// LimitError. Every message is in the user's terms.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formula/boundary.h"
#include "formula/operations.h"
#include "ir/program.h"

namespace torch_ops {

struct Extent {
  Value begin;
  Value end;
};

// One term of a scatter_add.
struct Contribution {
  Values indices;
  Value value;
};

class Formula {
 public:
  using Body = std::function<Value(const Values& indices)>;
  using Scatter = std::function<Contribution(const Values& indices)>;

  // `declared` holds the sizes, attributes, inputs and outputs, and no store.
  explicit Formula(Program declared);

  // As traced so far; `normalize` finishes it.
  const Program& program() const { return program_; }

  // In all of these, `boundaries` has one rule for each axis.
  Indexable input(size_t position, std::vector<Boundary> boundaries);
  Indexable stage(const std::string& name, const Values& shape, std::vector<Boundary> boundaries,
                  const Body& body);
  Indexable scatter_add(const std::string& name, const Values& shape,
                        std::vector<Boundary> boundaries, const std::vector<Extent>& extents,
                        const Scatter& body);
  Indexable table(const Values& shape, std::vector<Boundary> boundaries, Values constants);

  Value call(std::string_view operation, const Values& operands);
  Value read(const Indexable& tensor, const Values& indices);
  Value reduce(Combine combine, const std::vector<Extent>& extents, const Body& body);
  Value position_of(Combine extreme, const Extent& extent, const Body& body);

  void define_output(size_t position, const Body& body);
  void copy_to_output(size_t position, const Indexable& tensor);
  // For a formula with no shape string: a scalar of the value's own type.
  void append_output(const std::string& name, Value value);

 private:
  class Loop;
  class Step;

  void require_in_scope(Value value) const;
  void require_integer(Value value, const std::string& role) const;
  void require_indices(const Indexable& tensor, const Values& indices) const;
  Indexable declare_stage(const std::string& name, const Values& shape,
                          std::vector<Boundary> boundaries);
  Value without_checks(Value size);
  void add_check(Value failed, int64_t fault, Values reported);
  Indexable add_stage(Indexable stage, Store store);

  Program program_;
  Values open_variables_;
  int open_reductions_ = 0;
  size_t stages_ = 0;
  size_t operations_ = 0;
  size_t repeats_ = 0;
};

}  // namespace torch_ops
