#include "ir/affine.h"

#include <algorithm>
#include <cstdlib>

namespace torch_ops {
namespace {

int64_t multiply_add(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) +
                              static_cast<uint64_t>(c));
}

// Proofs treat integers as unbounded, so they stop well before one could wrap.
bool is_small(int64_t number) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  return number > -kLargest && number < kLargest;
}

bool is_small(const Affine& sum) {
  return is_small(sum.constant) && std::all_of(sum.terms.begin(), sum.terms.end(),
                                               [](auto term) { return is_small(term.second); });
}

bool is_small_divisor(Value value) {
  return value.is_constant() && value.integer() > 0 && is_small(value.integer());
}

// Replaces the newest term by its worst case, until only a constant is left.
bool never_negative(Affine sum, int steps) {
  if (steps == 0 || !is_small(sum)) return false;
  if (sum.terms.empty()) return sum.constant >= 0;

  // Sizes go last, since the other terms' bounds may cancel them.
  auto newest = std::find_if(sum.terms.rbegin(), sum.terms.rend(),
                             [](auto term) { return term.first.kind() != Kind::Size; });
  if (newest == sum.terms.rend()) newest = sum.terms.rbegin();
  const Value term = newest->first;
  const int64_t scale = newest->second;
  const bool wants_lowest = scale > 0;
  sum.terms.erase(term);

  const auto holds_with = [&](Value bound, int64_t offset) {
    Affine next = sum;
    if (bound && !is_small(Affine(bound))) return false;
    if (bound) next.add(bound, scale);
    next.constant += scale * offset;
    return never_negative(std::move(next), steps - 1);
  };

  if (term.kind() == Kind::Size) return wants_lowest && holds_with({}, 0);
  if (term.kind() == Kind::Variable || term.kind() == Kind::Step) {
    return wants_lowest ? holds_with(term[0], 0) : holds_with(term[1], -1);
  }
  if (term.is(Prim::Minimum) || term.is(Prim::Maximum)) {
    const bool either_bounds_it = term.is(Prim::Maximum) == wants_lowest;
    steps /= 2;  // both branches are explored
    if (steps == 0) return false;
    return either_bounds_it ? holds_with(term[0], 0) || holds_with(term[1], 0)
                            : holds_with(term[0], 0) && holds_with(term[1], 0);
  }
  if (term.is(Prim::FloorMod) && is_small_divisor(term[1])) {
    return holds_with({}, wants_lowest ? 0 : term[1].integer() - 1);
  }
  if (term.is(Prim::FloorDiv) && is_small_divisor(term[1]) && !term.node().has_load) {
    // With q = a // d: a - (d - 1) <= d q <= a, and sum >= 0 if d sum + d - 1 >= 0.
    const int64_t divisor = term[1].integer();
    for (auto& other : sum.terms) other.second *= divisor;
    sum.constant = sum.constant * divisor + divisor - 1;
    return is_small(sum) && holds_with(term[0], wants_lowest ? 1 - divisor : 0);
  }
  return false;
}

}  // namespace

Affine& Affine::add(Value value, int64_t scale) {
  const auto add_term = [this](Value term, int64_t coefficient, int64_t factor) {
    int64_t& total = terms[term];
    total = multiply_add(coefficient, factor, total);
    if (total == 0) terms.erase(term);
  };
  if (value.is_constant() || value.kind() == Kind::Affine) {
    constant = multiply_add(value.integer(), scale, constant);
    for (size_t k = 0; k < value.operands().size(); ++k) {
      add_term(value[k], value.coefficients()[k], scale);
    }
  } else {
    add_term(value, 1, scale);
  }
  return *this;
}

Value Affine::value(Graph& graph) const {
  if (terms.empty()) return graph.integer(constant);
  if (constant == 0 && terms.size() == 1 && terms.begin()->second == 1) return terms.begin()->first;
  Node node;
  node.kind = Kind::Affine;
  node.type = Type::Int;
  node.payload = constant;
  for (const auto& [term, coefficient] : terms) {
    node.operands.push_back(term);
    node.coefficients.push_back(coefficient);
  }
  return graph.intern(std::move(node));
}

std::optional<int64_t> slope(Value index, Value variable) {
  int64_t found = 0;
  for (const auto& [term, coefficient] : Affine(index).terms) {
    if (term == variable) {
      found = coefficient;
    } else if (term.kind() != Kind::Variable && term.uses(variable)) {
      return std::nullopt;
    }
  }
  return found;
}

bool always_at_most(Value a, Value b, int64_t margin) {
  if (!is_small(Affine(a)) || !is_small(Affine(b))) return false;
  Affine difference(b);
  difference.add(a, -1);
  difference.constant += margin;
  return never_negative(std::move(difference), 24);
}

std::optional<int64_t> fixed_extent(Value variable) {
  Affine extent(variable[1]);
  extent.add(variable[0], -1);
  if (!extent.terms.empty()) return std::nullopt;
  if (!variable[0].is_constant()) return std::max<int64_t>(extent.constant, 0);
  if (variable[1].integer() <= variable[0].integer()) return 0;
  return extent.constant < 0 ? INT64_MAX : extent.constant;
}

bool is_axis(Value variable) {
  return variable[0].is_constant(0) && (is_call_constant(variable[1]) || is_of_tile(variable[1]));
}

}  // namespace torch_ops
