// Integers are computed in 64-bit lanes, which makes unpacking a quantised weight such as
// float(byte // 16 - 8) slow. On small integers the same arithmetic is exact in reals.
#include <cmath>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

constexpr double kLargestExact = 1 << 23;

// An integer as a real, with bounds on its value.
struct Small {
  Value real;
  double lowest;
  double highest;
};

class Unpacker {
 public:
  explicit Unpacker(const Tree& tree) : tree_(tree), graph_(*tree.program.graph) {}

  Value operator()(Value old, const Values& operands) {
    if (old.is(Prim::ToReal) && old.node().has_load && known_.count(operands[0]) != 0)
      return known_.at(operands[0]).real;
    const Value node = rebuild(graph_, old, operands);
    const std::optional<Small> small = node.type() == Type::Int ? as_real(node) : std::nullopt;
    if (small && std::max(-small->lowest, small->highest) <= kLargestExact) known_[node] = *small;
    return node;
  }

 private:
  std::optional<Small> as_real(Value node) const {
    if (node.is_constant()) {
      const auto number = static_cast<double>(node.integer());
      return Small{graph_.real(number), number, number};
    }
    if (node.kind() == Kind::Load) return of_element(node);
    const Values& operands = node.operands();
    const auto is_known = [this](Value v) {
      return v.type() == Type::Bool || known_.count(v) != 0;
    };
    if (!std::all_of(operands.begin(), operands.end(), is_known)) return {};
    if (node.kind() == Kind::Affine) return of_sum(node);
    if (node.is(Prim::Select)) {
      const Small &a = known_.at(node[1]), &b = known_.at(node[2]);
      return Small{select(node[0], a.real, b.real), std::min(a.lowest, b.lowest),
                   std::max(a.highest, b.highest)};
    }
    const bool divides = node.is(Prim::FloorDiv) || node.is(Prim::FloorMod) || node.is(Prim::And);
    if (!divides || !node[1].is_constant()) return {};
    const int64_t divisor = node[1].integer() + (node.is(Prim::And) ? 1 : 0);
    if (divisor <= 0 || (divisor & (divisor - 1)) != 0) return {};
    return divided(known_.at(node[0]), static_cast<double>(divisor), !node.is(Prim::FloorDiv));
  }

  std::optional<Small> of_element(Value load) const {
    const Value real = apply(Prim::ToReal, {load});
    switch (stored_dtype(tree_.program, tree_.variant, load.integer())) {
      case TORCH_OPS_UINT8:
        return Small{real, 0, UINT8_MAX};
      case TORCH_OPS_INT8:
        return Small{real, INT8_MIN, INT8_MAX};
      case TORCH_OPS_INT16:
        return Small{real, INT16_MIN, INT16_MAX};
      default:
        return {};
    }
  }

  // The bounds also hold for each partial sum. A zero comes out positive, as an integer's does.
  Small of_sum(Value sum) const {
    Small total = *as_real(graph_.integer(sum.integer()));
    for (const auto& [term, coefficient] : Affine(sum).terms) {
      const Small& own = known_.at(term);
      const auto scale = static_cast<double>(coefficient);
      total.real = total.real + graph_.real(scale) * own.real;
      total.lowest += std::min({scale * own.lowest, scale * own.highest, 0.0});
      total.highest += std::max({scale * own.lowest, scale * own.highest, 0.0});
    }
    return total;
  }

  // By a power of two.
  Small divided(const Small& x, double divisor, bool wants_remainder) const {
    const Value quotient = apply(Prim::Floor, {x.real * graph_.real(1 / divisor)});
    if (!wants_remainder)
      return {quotient, std::floor(x.lowest / divisor), std::floor(x.highest / divisor)};
    if (x.lowest >= 0 && x.highest < divisor) return x;
    return {x.real + quotient * graph_.real(-divisor), 0, divisor - 1};
  }

  const Tree& tree_;
  Graph& graph_;
  std::unordered_map<Value, Small> known_;
};

}  // namespace

void unpack_as_reals(Tree& tree) {
  Rewriter rewriter(*tree.program.graph, Unpacker(tree));
  rewrite(tree.body, rewriter);
}

}  // namespace torch_ops::cpu
