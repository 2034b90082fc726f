#include "cpu/interior.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

constexpr int64_t kSteepest = 1 << 20;

class Assumptions {
 public:
  Assumptions(Value vector, const Values& outside) : vector_(vector), outside_(outside) {}

  bool is_outside(Value value) const {
    const Values& variables = value.free_variables();
    return value.node().reduce_depth == 0 &&
           std::all_of(variables.begin(), variables.end(),
                       [this](Value v) { return contains(outside_, v); });
  }

  // Requires the index to be in range at both its extremes, if they can be found.
  bool assume(Value index, Value size) {
    if (!is_outside(size)) return false;
    Graph& graph = index.graph();
    const Affine sum(index);
    Affine lowest;
    lowest.constant = sum.constant;
    Affine highest = lowest;
    int64_t step = 0;
    for (const auto& [term, coefficient] : sum.terms) {
      if (is_outside(term)) {
        lowest.add(term, coefficient);
        highest.add(term, coefficient);
      } else if (coefficient <= -kSteepest || coefficient >= kSteepest) {
        return false;
      } else if (term == vector_) {
        step = coefficient;
      } else if (term.kind() == Kind::Variable && is_modest(term[0]) &&
                 is_modest(unguarded_end(term))) {
        const Value last = unguarded_end(term) - graph.integer(1);
        lowest.add(coefficient > 0 ? term[0] : last, coefficient);
        highest.add(coefficient > 0 ? last : term[0], coefficient);
      } else {
        return false;
      }
    }
    widen(graph, lowest, step, size);
    widen(graph, highest, step, size);
    return true;
  }

  std::vector<Requirement> requirements() const {
    std::vector<Requirement> all;
    for (const auto& [key, offsets] : offsets_) {
      const auto& [base, step, size] = key;
      Graph& graph = base.graph();
      all.push_back({base + graph.integer(offsets.first), step, size});
      if (offsets.second != offsets.first)
        all.push_back({base + graph.integer(offsets.second), step, size});
    }
    return all;
  }

 private:
  // Bounds from data could make an index wrap between its extremes.
  bool is_modest(Value bound) const { return is_outside(bound) && !bound.node().has_load; }

  // Indices that differ by constants are in range if the least and the greatest are.
  void widen(Graph& graph, Affine base, int64_t step, Value size) {
    const bool is_near = base.constant > -kSteepest && base.constant < kSteepest;
    const int64_t offset = is_near ? base.constant : 0;
    base.constant -= offset;
    auto& range =
        offsets_.try_emplace({base.value(graph), step, size}, offset, offset).first->second;
    range = {std::min(range.first, offset), std::max(range.second, offset)};
  }

  Value vector_;
  const Values& outside_;
  std::map<std::tuple<Value, int64_t, Value>, std::pair<int64_t, int64_t>> offsets_;
};

}  // namespace

Interior find_interior(const Values& values, Value vector, const Values& outside) {
  // Loops' bounds stay as they are, and a reduction that all lanes share has its own interior.
  const auto is_open = [vector](Value node) {
    return node.kind() != Kind::Variable && (node.kind() != Kind::Reduce || node.uses(vector));
  };
  const Values open = topological(values, is_open);
  Assumptions assumptions(vector, outside);
  Rewriter rewriter(vector.graph(), [&](Value old, const Values& operands) {
    if (!std::binary_search(open.begin(), open.end(), old)) return old;
    if (!old.is(Prim::InRange) && !is_folded_index(old)) return Value();
    const Value index = operands[0];
    // A boundary that only picks the row costs nothing, so that row can have an interior too.
    const bool picks_row = is_folded_index(old) && assumptions.is_outside(index);
    // A requirement is tested before it is known to hold, so it cannot rest on another's load.
    const bool is_safe = (index == old[0] || !index.node().has_load) && operands[1] == old[1];
    if (picks_row || !is_safe || !assumptions.assume(index, operands[1])) return Value();
    return old.is(Prim::InRange) ? index.graph().boolean(true) : index;
  });

  Interior interior;
  for (const Value value : values) interior.values.push_back(rewriter(value));
  interior.requirements = assumptions.requirements();
  for (const Value node : topological(interior.values, is_open)) {
    if (node.kind() == Kind::Load && !std::binary_search(open.begin(), open.end(), node)) {
      interior.unguarded.insert(node);
    }
  }
  return interior;
}

}  // namespace torch_ops
