// Evaluates values one at a time, in float64. It shares no arithmetic with the simplifier or the
// kernels, so an interpreter built on it tells a wrong derivative from a wrong schedule.
#pragma once

#include <vector>

#include "ir/program.h"

namespace torch_ops {

// The value's type says which member holds it; a Bool is the integer 0 or 1.
struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

Scalar identity_scalar(Combine combine);
Scalar combine_scalars(Combine combine, Type type, Scalar a, Scalar b);

// A value is evaluated again only when one of its variables has changed.
class Evaluator {
 public:
  using Load = std::function<Scalar(Value node)>;  // of a Load or a Read

  // After `most_steps` steps of loops in all, it throws LimitError.
  Evaluator(const Program& program, std::vector<int64_t> sizes, std::vector<Scalar> attributes,
            Load load, int64_t most_steps);

  Scalar operator()(Value root);
  int64_t integer(Value root) { return (*this)(root).integer; }
  bool holds(Value condition) { return integer(condition) != 0; }

  // Calls `visit` with `variable` bound to each of [begin, end), or with `variables` from the
  // position `first` on bound to each point of their ranges.
  void for_each(Value variable, int64_t begin, int64_t end, const std::function<void()>& visit);
  void for_each_point(const Values& variables, size_t first, const std::function<void()>& visit);

  // Calls `visit` at each step of Program::loops[loop].
  void for_each_step(int64_t loop, const std::function<void()>& visit);

  // Takes `result` for the node's value, until one of its variables changes.
  void define(Value node, Scalar result);
  // Evaluates everything afresh, since memory has changed.
  void forget() { oldest_ = ++clock_; }

  // Throws std::out_of_range for an index error, and std::runtime_error for any other fault.
  [[noreturn]] void raise(int64_t fault, const Values& reported);

  // The cost of the real arithmetic so far, in simple instructions.
  int64_t instructions() const { return instructions_; }
  int64_t steps_left() const { return steps_left_; }

 private:
  // A variable's stamp tells its bindings apart. Any other slot is current while its stamp equals
  // the newest among its free variables.
  struct Slot {
    Scalar value;
    int64_t stamp = -1;
  };

  int64_t newest_binding(Value node) const;
  bool is_current(Value node) const;
  Scalar known(Value node) const { return slots_[node.id()].value; }
  Value side_taken(Value select) const { return select[known(select[0]).integer != 0 ? 1 : 2]; }
  Value missing_operand(Value node) const;
  Scalar compute(Value node);
  Scalar compute_application(Value node);

  const Program& program_;
  const std::vector<int64_t> sizes_;
  const std::vector<Scalar> attributes_;
  const Load load_;
  std::deque<Slot> slots_;
  std::map<int64_t, int64_t> current_steps_;
  int64_t steps_left_;
  int64_t clock_ = 0;
  int64_t oldest_ = 0;
  int64_t instructions_ = 0;
};

}  // namespace torch_ops
