#include "ir/simplify.h"

#include <algorithm>
#include <cmath>

#include "ir/affine.h"
#include "ir/build.h"

namespace torch_ops {
namespace {

bool all_constant(const Values& operands) {
  return std::all_of(operands.begin(), operands.end(), [](Value v) { return v.is_constant(); });
}

// The compute dtype is not known yet, so only constants that both can hold may be folded.
bool is_exact(Value value) {
  return value.is_constant() && std::abs(value.real()) < 0x1p100 &&
         static_cast<float>(value.real()) == value.real();
}

bool are_opposite(Value a, Value b) {
  return (a.is(Prim::Not) && a[0] == b) || (b.is(Prim::Not) && b[0] == a);
}

bool always_inside(Value index, Value size) {
  return always_at_most(index.graph().integer(0), index) && always_at_most(index, size, -1);
}

int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Value simplify_real(Prim prim, const Values& operands) {
  const Value a = operands[0];
  const Value b = operands.size() > 1 ? operands[1] : Value();
  Graph& graph = a.graph();
  switch (prim) {
    case Prim::Mul:
      if (a.is_constant(1)) return b;
      if (b.is_constant(1)) return a;
      if (a.is_constant(-1)) return -b;
      if (b.is_constant(-1)) return -a;
      return {};
    case Prim::Fma:
      if (a.is_constant(1)) return apply(Prim::Add, {b, operands[2]});
      if (b.is_constant(1)) return apply(Prim::Add, {a, operands[2]});
      return {};
    case Prim::Div: {
      int exponent = 0;
      const bool by_power_of_two = is_exact(b) &&
                                   std::abs(std::frexp(b.real(), &exponent)) == 0.5 &&
                                   std::abs(exponent) < 100;
      return by_power_of_two ? a * graph.real(1 / b.real()) : Value();
    }
    case Prim::Neg:
      if (a.is_constant()) return graph.real(-a.real());
      return a.is(Prim::Neg) ? a[0] : Value();
    case Prim::Pow:
      if (b.is_constant(1)) return a;
      return b.is_constant(2) ? a * a : Value();
    case Prim::Less:
      return is_exact(a) && is_exact(b) ? graph.boolean(a.real() < b.real()) : Value();
    case Prim::LessEqual:
      return is_exact(a) && is_exact(b) ? graph.boolean(a.real() <= b.real()) : Value();
    case Prim::Equal:
      return is_exact(a) && is_exact(b) ? graph.boolean(a.real() == b.real()) : Value();
    case Prim::NotEqual:
      return is_exact(a) && is_exact(b) ? graph.boolean(a.real() != b.real()) : Value();
    case Prim::ToInt:
      return is_exact(a) && std::abs(a.real()) < 0x1p62
                 ? graph.integer(static_cast<int64_t>(a.real()))
                 : Value();
    case Prim::Detach:
      return a.node().has_load ? Value() : a;
    default:
      return {};
  }
}

// Data may lie anywhere in int64, where sums wrap, so only index arithmetic is ordered by proof.
Value simplify_comparison(Prim prim, Value a, Value b) {
  Graph& graph = a.graph();
  const bool are_constants = a.is_constant() && b.is_constant();
  const auto at_most = [&](Value x, Value y, bool strictly) {
    if (are_constants) return strictly ? x.integer() < y.integer() : x.integer() <= y.integer();
    if (x == y) return !strictly;
    return !x.node().has_load && !y.node().has_load && always_at_most(x, y, strictly ? -1 : 0);
  };
  if (prim == Prim::Less || prim == Prim::LessEqual) {
    if (at_most(a, b, prim == Prim::Less)) return graph.boolean(true);
    return at_most(b, a, prim != Prim::Less) ? graph.boolean(false) : Value();
  }
  if (prim == Prim::Minimum || prim == Prim::Maximum) {
    if (at_most(a, b, false)) return prim == Prim::Minimum ? a : b;
    if (at_most(b, a, false)) return prim == Prim::Minimum ? b : a;
    return {};
  }
  if (a == b) return graph.boolean(prim == Prim::Equal);
  return at_most(a, b, true) || at_most(b, a, true) ? graph.boolean(prim != Prim::Equal) : Value();
}

// (d * q + r) // d is q + r // d, in index arithmetic, which is too small to wrap.
Value without_multiples(Prim prim, Value a, Value divisor) {
  constexpr int64_t kLargest = 1 << 20;
  const auto is_small = [](int64_t number) { return number > -kLargest && number < kLargest; };
  const int64_t d = divisor.integer();
  const Affine sum(a);
  if (d < 0 || a.node().has_load || !is_small(sum.constant)) return {};
  Affine quotient;
  Affine rest;
  for (const auto& [term, coefficient] : sum.terms) {
    const bool is_index =
        term.kind() == Kind::Size || (term.kind() == Kind::Variable && is_axis(term));
    if (!is_index || !is_small(coefficient)) return {};
    if (coefficient % d == 0) {
      quotient.add(term, coefficient / d);
    } else {
      rest.add(term, coefficient);
    }
  }
  if (quotient.terms.empty()) return {};
  rest.constant = sum.constant;
  const Value result = apply(prim, {rest.value(a.graph()), divisor});
  return prim == Prim::FloorMod ? result : quotient.value(a.graph()) + result;
}

Value simplify_division(Prim prim, Value a, Value b) {
  Graph& graph = a.graph();
  const bool is_remainder = prim == Prim::FloorMod;
  if (b.is_constant(0)) return b;
  if (b.is_constant(1) || b.is_constant(-1)) return is_remainder ? graph.integer(0) : a * b;
  if (a.is_constant() && b.is_constant()) {
    const int64_t rest = floor_mod(a.integer(), b.integer());
    const bool rounds_down = rest != a.integer() % b.integer();
    return graph.integer(is_remainder ? rest : a.integer() / b.integer() - (rounds_down ? 1 : 0));
  }
  if (always_inside(a, b)) return is_remainder ? a : graph.integer(0);
  if (b.is_constant()) return without_multiples(prim, a, b);
  // A remainder by a size is a circular boundary, which has an interior.
  return is_remainder && b.kind() == Kind::Size ? apply(Prim::Wrap, {a, b}) : Value();
}

Value simplify_index(Prim prim, Value index, Value size) {
  Graph& graph = index.graph();
  if (always_inside(index, size)) return prim == Prim::InRange ? graph.boolean(true) : index;
  if (prim == Prim::InRange) {
    if (is_folded_index(index) && index[1] == size) return in_range(graph.integer(0), size);
    if (index.is_constant() && size.is_constant()) {
      return graph.boolean(index.integer() >= 0 && index.integer() < size.integer());
    }
    const bool is_outside = !index.node().has_load && (always_at_most(index, graph.integer(-1)) ||
                                                       always_at_most(size, index));
    return is_outside ? graph.boolean(false) : Value();
  }
  if (is_folded_index(index) && index[1] == size) return index;
  if (prim == Prim::Wrap && index.is_constant() && size.is_constant()) {
    return graph.integer(size.integer() > 0 ? floor_mod(index.integer(), size.integer()) : 0);
  }
  return {};
}

Value simplify_integer(Prim prim, const Values& operands) {
  const Value a = operands[0];
  const Value b = operands.size() > 1 ? operands[1] : Value();
  Graph& graph = a.graph();
  switch (prim) {
    case Prim::Add:
      return Affine(a).add(b, 1).value(graph);
    case Prim::Sub:
      return Affine(a).add(b, -1).value(graph);
    case Prim::Neg:
      return Affine().add(a, -1).value(graph);
    case Prim::Mul:
      if (a.is_constant()) return Affine().add(b, a.integer()).value(graph);
      if (b.is_constant()) return Affine().add(a, b.integer()).value(graph);
      return b < a ? b * a : Value();
    case Prim::Pow:
      if (b.is_constant(1)) return a;
      return b.is_constant(2) ? a * a : Value();
    case Prim::Abs:
      return !a.node().has_load && always_at_most(graph.integer(0), a) ? a : Value();
    case Prim::FloorDiv:
    case Prim::FloorMod:
      return simplify_division(prim, a, b);
    case Prim::Less:
    case Prim::LessEqual:
    case Prim::Equal:
    case Prim::NotEqual:
    case Prim::Minimum:
    case Prim::Maximum:
      return simplify_comparison(prim, a, b);
    case Prim::Clamp:
      return apply(Prim::Minimum, {apply(Prim::Maximum, {a, b}), operands[2]});
    case Prim::InRange:
    case Prim::Wrap:
    case Prim::Reflect:
    case Prim::Replicate:
      return simplify_index(prim, a, b);
    case Prim::ToReal: {
      const bool fits = a.is_constant() && std::abs(static_cast<double>(a.integer())) < 0x1p53;
      return fits ? graph.real(static_cast<double>(a.integer())) : Value();
    }
    case Prim::Detach:
      return a;
    default:
      return {};
  }
}

Value simplify_boolean(Prim prim, const Values& operands) {
  const Value a = operands[0];
  const Value b = operands.size() > 1 ? operands[1] : Value();
  Graph& graph = a.graph();
  switch (prim) {
    case Prim::And:
    case Prim::Or: {
      const Value decisive = graph.boolean(prim == Prim::Or);
      if (a == decisive || b == decisive || are_opposite(a, b)) return decisive;
      if (a.is_constant() || a == b) return b;
      return b.is_constant() ? a : Value();
    }
    case Prim::Xor:
      return all_constant(operands) ? graph.boolean(a != b) : Value();
    case Prim::Not:
      if (a.is_constant()) return graph.boolean(a.integer() == 0);
      return a.is(Prim::Not) ? a[0] : Value();
    case Prim::Equal:
      return ~apply(Prim::Xor, operands);
    case Prim::NotEqual:
      return apply(Prim::Xor, operands);
    case Prim::ToReal:
      return a.is_constant() ? graph.real(static_cast<double>(a.integer())) : Value();
    case Prim::ToInt:
      return a.is_constant() ? graph.integer(a.integer()) : Value();
    case Prim::Detach:
      return a;
    default:
      return {};
  }
}

Value simplify_select(Value condition, Value a, Value b) {
  if (condition.is_constant()) return condition.integer() != 0 ? a : b;
  if (a == b && !condition.node().has_check) return a;
  if (condition.is(Prim::Not)) return select(condition[0], b, a);
  if (a.is(Prim::Select) && a[0] == condition) return select(condition, a[1], b);
  if (b.is(Prim::Select) && b[0] == condition) return select(condition, a, b[2]);
  return {};
}

}  // namespace

Value simplify(Prim prim, const Values& operands) {
  if (prim == Prim::Select) return simplify_select(operands[0], operands[1], operands[2]);
  if (prim == Prim::Either) {
    return operands[0].is_constant() ? operands[operands[0].is_constant(1) ? 1 : 2] : Value();
  }
  switch (operands[0].type()) {
    case Type::Real:
      return simplify_real(prim, operands);
    case Type::Int:
      return simplify_integer(prim, operands);
    case Type::Bool:
      return simplify_boolean(prim, operands);
  }
  return {};
}

}  // namespace torch_ops
