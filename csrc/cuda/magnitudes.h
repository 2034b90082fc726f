// Finds the integers that fit in 32 bits whenever the sizes are moderate. A GPU takes two to four
// instructions for each 64-bit operation, which would make a stencil slower than its memory.
#pragma once

#include <unordered_map>

#include "ir/value.h"

namespace torch_ops::cuda {

class Magnitudes {
 public:
  // Whether the value is an integer within a small multiple of the largest size.
  bool is_narrow(Value value);
  // If every size is below bound / scale(), then each value found narrow so far is below `bound` in
  // magnitude, as are its partial sums. That holds for any bound from 2^26 up.
  int64_t scale() const;

 private:
  double bound_of(Value node) const;

  std::unordered_map<Value, double> bounds_;  // for sizes up to a nominal one
  double largest_ = 1;
};

}  // namespace torch_ops::cuda
