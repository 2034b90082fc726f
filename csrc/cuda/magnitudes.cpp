#include "cuda/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "ir/traverse.h"

namespace torch_ops::cuda {
namespace {

// A bound is a constant plus a multiple of the sizes, so it grows no faster than they do.
constexpr double kNominalSize = 1 << 20;
constexpr double kLargestNarrow = 64 * kNominalSize;

double magnitude(int64_t number) { return std::fabs(static_cast<double>(number)); }

}  // namespace

bool Magnitudes::is_narrow(Value value) {
  const auto is_new = [this](Value node) {
    return node.type() == Type::Int && bounds_.count(node) == 0;
  };
  if (value.type() != Type::Int) return false;
  for (const Value node : topological({value}, is_new)) {
    const double bound = std::max(bound_of(node), 1.0);
    bounds_[node] = bound < kLargestNarrow ? bound : HUGE_VAL;
  }
  const double bound = bounds_.at(value);
  if (std::isfinite(bound)) largest_ = std::max(largest_, bound);
  return std::isfinite(bound);
}

int64_t Magnitudes::scale() const { return static_cast<int64_t>(largest_ / kNominalSize) + 1; }

double Magnitudes::bound_of(Value node) const {
  const auto of = [&](size_t operand) { return bounds_.at(node[operand]); };
  if (node.is_constant()) return magnitude(node.integer());
  if (node.kind() == Kind::Size) return kNominalSize;
  if (node.kind() == Kind::Affine) {
    double sum = magnitude(node.integer());
    for (size_t k = 0; k < node.operands().size(); ++k) {
      sum += magnitude(node.coefficients()[k]) * of(k);
    }
    return sum;
  }
  if (node.kind() == Kind::Variable || node.kind() == Kind::Step || node.is(Prim::Minimum) ||
      node.is(Prim::Maximum)) {
    return std::max(of(0), of(1));
  }
  if (node.kind() != Kind::Apply) return HUGE_VAL;
  switch (node.prim()) {
    case Prim::Select:
      return std::max(of(1), of(2));
    case Prim::FloorDiv:
      return of(0) / std::max(node[1].is_constant() ? magnitude(node[1].integer()) : 1, 1.0) + 1;
    case Prim::FloorMod:
    case Prim::Wrap:
    case Prim::Reflect:
    case Prim::Replicate:
      return of(1);
    default:
      return HUGE_VAL;
  }
}

}  // namespace torch_ops::cuda
