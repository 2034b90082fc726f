#include <cmath>

#include "ir/build.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// Each multiplication adds to the rounding error, so only short chains stand in for `pow`.
constexpr double kLargestExpandedPower = 4;

// For the exponents of distances: 1.5, 2.5 and their negatives.
Value half_power(Value base, double exponent) {
  Graph& graph = base.graph();
  // `pow` ignores the sign of a zero and of an infinity, and `sqrt` does not.
  const Value magnitude = apply(Prim::Abs, {base});
  const Value is_signless = equal(base, graph.real(0)) | equal(base, graph.real(-INFINITY));
  const Value x = select(is_signless, magnitude, base);
  const Value root = apply(Prim::Sqrt, {x});
  const bool is_higher = std::abs(exponent) > 2;
  if (exponent > 0) return is_higher ? x * root * x : x * root;
  const Value inverse = graph.real(1) / root / x;
  return is_higher ? inverse / x : inverse;
}

Value expanded_power(Value base, double exponent) {
  Graph& graph = base.graph();
  if (exponent == 0) return graph.real(1);
  if (exponent == 0.5) return apply(Prim::Sqrt, {base});
  if (exponent == -0.5) return apply(Prim::Rsqrt, {base});
  if (std::abs(exponent) == 1.5 || std::abs(exponent) == 2.5) return half_power(base, exponent);
  if (exponent != std::floor(exponent) || std::abs(exponent) > kLargestExpandedPower) return {};
  // The reciprocal goes first, so that a result near the smallest number does not become 1 / inf.
  const Value factor = exponent < 0 ? graph.real(1) / base : base;
  const Value square = factor * factor;
  const Value powers[] = {factor, square, square * factor, square * square};
  return powers[static_cast<int>(std::abs(exponent)) - 1];
}

}  // namespace

Value expanded_clamp(const Values& operands) {
  return apply(Prim::Minimum, {apply(Prim::Maximum, {operands[0], operands[1]}), operands[2]});
}

Value unfused(const Values& operands) {
  return apply(Prim::Add, {operands[0] * operands[1], operands[2]});
}

void expand_primitives(Program& program) {
  rewrite(program, [](Value old, const Values& operands) {
    if (old.is(Prim::Detach) || old.is(Prim::Shift)) return operands[0];
    if (old.is(Prim::Clamp)) return expanded_clamp(operands);
    if (old.is(Prim::Pow) && old.type() == Type::Real && operands[1].is_constant()) {
      return expanded_power(operands[0], operands[1].real());
    }
    return Value();
  });
}

}  // namespace torch_ops
