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

// The states and the records that one step of a scan gives, or all its steps.
struct Scanned {
  std::vector<Indexable> states;
  std::vector<Indexable> records;
};

class Formula {
 public:
  using Body = std::function<Value(const Values& indices)>;
  using Scatter = std::function<Contribution(const Values& indices)>;
  // These two run again if it turns out that the state needs a wider type, or further axes.
  using ScanBody = std::function<Scanned(Value step, const std::vector<Indexable>& states)>;
  using RecurrenceBody = std::function<Value(const Indexable& self, const Values& indices)>;

  // `declared` holds the sizes, attributes, inputs and outputs, and no store.
  explicit Formula(Program declared);

  // As traced so far; `normalize` finishes it.
  const Program& program() const { return program_; }

  // In all of these, `boundaries` has one rule for each axis.
  Indexable input(size_t position, std::vector<Boundary> boundaries);
  Indexable stage(const std::string& name, const Values& shape, std::vector<Boundary> boundaries,
                  const Body& body);
  // Under Max and Min it has no gradient.
  Indexable scatter(Combine combine, const std::string& name, const Values& shape,
                    std::vector<Boundary> boundaries, const std::vector<Extent>& extents,
                    const Scatter& body);
  // Adds to a copy of `base`, which keeps its boundaries unless some are given.
  Indexable scatter_onto(const std::string& name, const Indexable& base,
                         const std::vector<Boundary>& boundaries,
                         const std::vector<Extent>& extents, const Scatter& body);
  Indexable table(const Values& shape, std::vector<Boundary> boundaries, Values constants);

  Scanned scan(Value steps, const std::vector<Indexable>& initial, Recurrence order,
               const ScanBody& body);
  // `outside` is a number of the type that the boundary has, or comes from `boundary_function`.
  Indexable recurrence(const std::string& name, const Values& shape,
                       std::vector<Boundary> boundaries, const Indexable& outside, Recurrence order,
                       const RecurrenceBody& body);
  Indexable boundary_function(size_t rank, const Body& body);

  Value call(std::string_view operation, const Values& operands);
  Value read(const Indexable& tensor, const Values& indices);
  // With no boundary and no check: zero out of range.
  Value element(const Indexable& tensor, const Values& indices);
  // Raises unless `condition` holds, at once if that is known. `rule` names a row of `kRules`.
  void require(std::string_view rule, Value condition, Value a, Value b);
  Value reduce(Combine combine, const std::vector<Extent>& extents, const Body& body);
  Value position_of(Combine extreme, const Extent& extent, const Body& body);

  void define_output(size_t position, const Body& body);
  void copy_to_output(size_t position, const Indexable& tensor);
  // For a formula with no shape string: a scalar of the value's own type.
  void append_output(const std::string& name, Value value);

 private:
  class Loop;
  class Step;
  class Attempt;

  void require_in_scope(Value value) const;
  void require_integer(Value value, const std::string& role) const;
  void require_indices(const Indexable& tensor, const Values& indices) const;
  Indexable declare_stage(const std::string& name, const Values& shape,
                          std::vector<Boundary> boundaries);
  Value without_checks(Value size);
  void add_check(Value failed, int64_t fault, Values reported);
  void require_shape(const Indexable& tensor, const Values& shape, const std::string& owner,
                     const std::string& remedy);
  void require_whole(const Indexable& tensor) const;
  void require_earlier(const Indexable& self, const Values& indices) const;
  Store scatter_store(const Indexable& stage, const std::vector<Extent>& extents,
                      const Scatter& body);
  Store copy_of(const Indexable& tensor, const Values& shape, Type type);
  void add_buffer(Indexable& stage, Type type, const Values& enclosing);
  void add_store(const Indexable& stage, Store store, const Values& enclosing);
  Indexable add_stage(Indexable stage, std::vector<Store> stores);

  Program program_;
  Values open_variables_;
  int open_reductions_ = 0;
  size_t open_scans_ = 0;
  size_t stages_ = 0;
  size_t operations_ = 0;
  size_t repeats_ = 0;
};

}  // namespace torch_ops
