// Backwards that users wrote, for a function that a formula calls.
//
// The function's results are stages with no slope. The formula reads one as
// Custom(element, carrier), where the carrier is a scalar stage that sums Pullback(x, gradient)
// over the elements x of the function's inputs. So the carrier is reversed after every reader, and
// each x then gets its `gradient`. In that, Cotangent(element) stands for the whole cotangent of a
// result's element, and Saved(element) for the element as the formula reads it.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "ir/program.h"

namespace torch_ops {

class WrittenBackwards {
 public:
  using Stores = std::map<int64_t, std::vector<Store>>;

  explicit WrittenBackwards(Program& program);

  bool is_carrier(int64_t buffer) const { return carriers_.count(buffer) != 0; }

  // The gradient in `pullback`, with its placeholders filled in. The stages that it needs go into
  // `added`, since each derivative has its own.
  Value gradient(Value pullback, const std::function<int64_t(int64_t)>& cotangent_of,
                 Stores& added);

 private:
  bool has_placeholder(const Values& roots) const;

  Program& program_;
  std::map<Value, int64_t> carrier_of_;
  std::set<int64_t> carriers_;
  Stores stages_;  // those that use a placeholder
};

}  // namespace torch_ops
