// What the two files of the builder share.
#pragma once

#include "formula/formula.h"

namespace torch_ops {

inline constexpr int kMaxReductionDepth = 16;

std::vector<Extent> extents_over(const Values& shape);

// The variables that the stores use and do not bind, outermost first.
Values enclosing_variables(const std::vector<Store>& stores);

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

}  // namespace torch_ops
