#include "ir/polynomial.h"

#include <algorithm>

#include <torch_ops/detail/integers.h>

#include "ir/affine.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

using detail::integers::plus;
using detail::integers::times;
using Terms = std::map<Values, int64_t>;

// A flat index has two levels for each of at most 16 axes. Anything larger stays one factor.
constexpr int kMostParts = 256;

void add(Terms& terms, const Values& factors, int64_t coefficient) {
  int64_t& total = terms[factors];
  total = plus(total, coefficient);
  if (total == 0) terms.erase(factors);
}

bool is_sum_of_sizes(Value value) {
  return value.kind() == Kind::Affine && is_call_constant(value) &&
         (value.operands().size() > 1 || value.integer() != 0);
}

Terms expanded(Value value, int& budget) {
  Terms terms;
  const bool may_expand = --budget > 0;
  if (value.is_constant() || (may_expand && value.kind() == Kind::Affine)) {
    add(terms, {}, value.integer());
    for (size_t k = 0; k < value.operands().size(); ++k) {
      for (const auto& [factors, coefficient] : expanded(value[k], budget)) {
        add(terms, factors, times(coefficient, value.coefficients()[k]));
      }
    }
  } else if (may_expand && value.is(Prim::Mul)) {
    const auto side = [&](Value operand) {
      return is_sum_of_sizes(operand) ? Terms{{{operand}, 1}} : expanded(operand, budget);
    };
    const Terms left = side(value[0]);
    const Terms right = side(value[1]);
    if (left.size() * right.size() > kMostParts) return {{{value}, 1}};
    for (const auto& [first, first_coefficient] : left) {
      for (const auto& [second, second_coefficient] : right) {
        Values factors;
        std::merge(first.begin(), first.end(), second.begin(), second.end(),
                   std::back_inserter(factors));
        add(terms, factors, times(first_coefficient, second_coefficient));
      }
    }
  } else {
    add(terms, {value}, 1);
  }
  return terms;
}

}  // namespace

Polynomial::Polynomial(Value value) {
  int budget = kMostParts;
  terms = expanded(value, budget);
}

Value Polynomial::value(Graph& graph) const {
  Affine sum;
  for (const auto& [factors, coefficient] : terms) {
    // The sizes come first, so that their product is computed outside the loops.
    Values ordered = factors;
    std::stable_partition(ordered.begin(), ordered.end(), is_call_constant);
    Value product = graph.integer(1);
    for (const Value factor : ordered) product = product * factor;
    sum.add(product, coefficient);
  }
  return sum.value(graph);
}

std::pair<Polynomial, Polynomial> Polynomial::divided(Value factor) const {
  Polynomial quotient;
  Polynomial rest;
  for (const auto& [factors, coefficient] : terms) {
    Values others = factors;
    const auto found = std::find(others.begin(), others.end(), factor);
    if (factor.is_constant() && coefficient % factor.integer() == 0) {
      add(quotient.terms, factors, coefficient / factor.integer());
    } else if (found != others.end()) {
      others.erase(found);
      add(quotient.terms, others, coefficient);
    } else {
      add(rest.terms, factors, coefficient);
    }
  }
  return {quotient, rest};
}

Values factors_of(Value value) {
  const Polynomial polynomial(value);
  if (polynomial.terms.size() != 1 || polynomial.terms.begin()->second < 0) return {value};
  auto [factors, coefficient] = *polynomial.terms.begin();
  Values all = factors;
  if (coefficient != 1) all.insert(all.begin(), value.graph().integer(coefficient));
  return all;
}

Value exact_quotient(Value a, Value b) {
  if (b.is_constant() && b.integer() <= 0) return {};
  if (a == b) return a.graph().integer(1);
  Polynomial polynomial(a);
  for (const Value factor : factors_of(b)) {
    auto [quotient, rest] = polynomial.divided(factor);
    if (!rest.terms.empty()) return {};
    polynomial = std::move(quotient);
  }
  return polynomial.value(a.graph());
}

}  // namespace torch_ops
