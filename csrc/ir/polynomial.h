// Integer values as sums of products, for the arithmetic of flat indices and of sizes.
#pragma once

#include <map>

#include "ir/value.h"

namespace torch_ops {

// A sum of sizes that is a factor of a product, as in (n - 1) * i, stays one factor.
struct Polynomial {
  std::map<Values, int64_t> terms;  // the sorted factors of each, and its coefficient

  Polynomial() = default;
  explicit Polynomial(Value value);
  bool operator==(const Polynomial& other) const { return terms == other.terms; }
  Value value(Graph& graph) const;

  // The terms that are multiples of `factor`, divided by it, and the others. A constant factor is
  // above 0.
  std::pair<Polynomial, Polynomial> divided(Value factor) const;
};

// The factors of a product, with its coefficient first unless that is 1. Anything else is its own.
Values factors_of(Value value);

// a / b if each term of `a` has all the factors of `b`, and else null.
Value exact_quotient(Value a, Value b);

}  // namespace torch_ops
