#include <algorithm>
#include <unordered_set>
#include <utility>

#include "cpu/passes.h"
#include "cpu/seams.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops::cpu {
namespace {

// The operands that still matter once `rewriter` has settled some conditions.
Values deciding_operands(Value node, Rewriter& rewriter) {
  if (node.is(Prim::Select) && rewriter(node[0]).is_constant()) {
    return {node[0], node[rewriter(node[0]).is_constant(0) ? 2 : 1]};
  }
  if (node.is(Prim::And) || node.is(Prim::Or)) {
    for (const Value operand : node.operands()) {
      if (rewriter(operand).is_constant(node.is(Prim::And) ? 0 : 1)) return {operand};
    }
  }
  return node.operands();
}

// `nodes` are in topological order.
Values needed_among(const Values& nodes, const Values& roots, Rewriter& rewriter) {
  std::unordered_set<Value> needed(roots.begin(), roots.end());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (needed.count(*node) == 0) continue;
    for (const Value operand : deciding_operands(*node, rewriter)) needed.insert(operand);
  }
  return those(nodes, [&needed](Value node) { return needed.count(node) != 0; });
}

// Assumes that indices are in range if they are affine in the vector loop and the loops inside it.
class Assumptions {
 public:
  Assumptions(Value vector, const Values& outside) : vector_(vector), outside_(outside) {}

  // The values where the requirements hold.
  Values simplified(Values values) {
    // Loops' bounds stay as they are, and a reduction that all lanes share has its own interior.
    const Values open = topological(values, [this](Value node) {
      return node.kind() != Kind::Variable && (node.kind() != Kind::Reduce || node.uses(vector_));
    });
    // What only an edge reads, such as a halo, is never in range together with the rest.
    Assumptions trial = *this;
    Rewriter assuming_all = trial.rewriter_of(open);
    const Values needed = needed_among(open, values, assuming_all);
    Rewriter rewriter = rewriter_of(needed);
    for (Value& value : values) value = rewriter(value);
    return values;
  }

  bool assume_side(const Seam& seam, bool is_below) {
    return is_below ? assume(seam.loop, seam.place)
                    : assume(seam.loop - seam.place, seam.loop[1] - seam.place);
  }

  std::vector<Requirement> requirements() const {
    std::vector<Requirement> all;
    for (const auto& [key, offsets] : offsets_) {
      const auto& [base, step, size] = key;
      for (const int64_t offset : std::set{offsets.first, offsets.second}) {
        all.push_back({base + base.graph().integer(offset), step, size});
      }
    }
    return all;
  }

 private:
  Rewriter rewriter_of(const Values& open) {
    const auto rewrite = [this, &open](Value old, const Values& operands) {
      if (!std::binary_search(open.begin(), open.end(), old)) return old;
      if (!old.is(Prim::InRange) && !is_folded_index(old)) return Value();
      const Value index = operands[0];
      // A boundary that only picks the row costs nothing, so that row can have an interior too.
      const bool picks_row = is_folded_index(old) && is_outside(index);
      // A requirement is tested before it is known to hold, so it cannot rest on another's load.
      const bool is_safe = (index == old[0] || !index.node().has_load) && operands[1] == old[1];
      if (picks_row || !is_safe || !assume(index, operands[1])) return Value();
      return old.is(Prim::InRange) ? index.graph().boolean(true) : index;
    };
    return Rewriter(vector_.graph(), rewrite);
  }

  bool is_outside(Value value) const {
    const Values& variables = value.free_variables();
    return value.node().reduce_depth == 0 &&
           std::all_of(variables.begin(), variables.end(),
                       [this](Value v) { return contains(outside_, v); });
  }

  // Requires the index to be in range at both its extremes, if they can be found.
  bool assume(Value index, Value size) {
    Affine rest(index);
    const int64_t step = rest.terms.count(vector_) != 0 ? rest.terms[vector_] : 0;
    rest.terms.erase(vector_);
    const std::optional<Interval> reach =
        interval_of(rest.value(index.graph()), [this](Value term) { return is_outside(term); });
    if (!reach || !is_outside(size) || !is_modest(step)) return false;
    widen(reach->lowest, step, size);
    widen(reach->highest, step, size);
    return true;
  }

  // Indices that differ by constants are in range if the least and the greatest are.
  void widen(Value index, int64_t step, Value size) {
    Affine base(index);
    const int64_t offset = is_modest(base.constant) ? base.constant : 0;
    base.constant -= offset;
    auto& range =
        offsets_.try_emplace({base.value(index.graph()), step, size}, offset, offset).first->second;
    range = {std::min(range.first, offset), std::max(range.second, offset)};
  }

  Value vector_;
  const Values& outside_;
  std::map<std::tuple<Value, int64_t, Value>, std::pair<int64_t, int64_t>> offsets_;
};

bool has_ordered_total(const Statement& statement) {
  const auto* sums = statement.as<Sums>();
  return sums != nullptr && sums->totals[0].order >= Order::Sequential;
}

// Drops what does nothing. An ordered sum keeps its empty terms, since their number counts.
void prune(Block& block, bool is_ordered) {
  const auto is_idle = [is_ordered](Statement& statement) {
    prune(statement.body, is_ordered || has_ordered_total(statement));
    if (const auto* write = statement.as<Write>()) return write->guard.is_constant(0);
    if (const auto* check = statement.as<Check>()) return check->failed.is_constant(0);
    if (auto* term = statement.as<Accumulate>(); term != nullptr && term->guard.is_constant(0)) {
      term->value = term->value.graph().zero(term->value.type());
      return !is_ordered;
    }
    const auto* sums = statement.as<Sums>();
    const auto assigns = [](const Total& total) {
      return total.destination.combine == Combine::Set;
    };
    return statement.body.empty() &&
           (sums == nullptr ? statement.as<Loop>() != nullptr
                            : std::none_of(sums->totals.begin(), sums->totals.end(), assigns));
  };
  Block kept;
  for (Statement& statement : block) {
    if (!is_idle(statement)) kept.push_back(std::move(statement));
  }
  const auto only_asks = [](const Statement& statement) { return statement.as<Prefetch>(); };
  block = std::all_of(kept.begin(), kept.end(), only_asks) ? Block() : std::move(kept);
}

std::set<int64_t> buffers_used_in(Block& block) {
  std::set<int64_t> buffers;
  walk(block, [&buffers](Statement& statement) {
    if (const auto* write = statement.as<Write>()) buffers.insert(write->buffer);
  });
  for (const Value node : topological(values_in(block))) {
    if (node.kind() == Kind::Read) buffers.insert(node.integer());
  }
  return buffers;
}

// What only the edges use, such as a halo, would be prefetched far outside its memory.
void drop_prefetches_for_edges(Block& block, const std::set<int64_t>& buffers) {
  for (Statement& statement : block) drop_prefetches_for_edges(statement.body, buffers);
  const auto is_for_edges = [&buffers](const Statement& statement) {
    const auto* prefetch = statement.as<Prefetch>();
    return prefetch != nullptr && buffers.count(prefetch->buffer) != 0;
  };
  block.erase(std::remove_if(block.begin(), block.end(), is_for_edges), block.end());
}

Statement interior_of(const Statement& lanes, const Values& outside, bool is_ordered,
                      const std::optional<Seam>& seam, bool is_below) {
  Block body = lanes.body;
  Assumptions assumptions(lanes.variables[0], outside);
  if (seam && assumptions.assume_side(*seam, is_below)) {
    change_values(body, [&](const Values& values) { return beside(values, *seam, is_below); });
    prune(body, is_ordered);
  }
  // The index of a write that only an edge makes must add no requirement.
  walk(body, [&assumptions](Statement& statement) {
    auto* write = statement.as<Write>();
    if (write != nullptr && Assumptions(assumptions).simplified({write->guard})[0].is_constant(0)) {
      write->guard =
          write->guard & std::exchange(write->exists, write->guard.graph().boolean(true));
    }
  });
  // A prefetch looks past the end on purpose, and nothing is assumed of it.
  std::vector<std::pair<Prefetch*, Value>> ahead;
  walk(body, [&ahead](Statement& statement) {
    if (auto* own = statement.as<Prefetch>())
      ahead.emplace_back(own, std::exchange(own->offset, {}));
  });
  change_values(body, [&](const Values& values) { return assumptions.simplified(values); });
  for (const auto& [own, offset] : ahead) own->offset = offset;
  prune(body, is_ordered);

  Interior interior{assumptions.requirements()};
  const Values guarded = topological(values_in(lanes.body));
  for (const Value node : topological(values_in(body))) {
    const bool reads = node.kind() == Kind::Read || node.kind() == Kind::Reduce;
    if (reads && !std::binary_search(guarded.begin(), guarded.end(), node)) {
      interior.unguarded.insert(node);
    }
  }
  return {std::move(interior), {}, std::move(body)};
}

}  // namespace

void split_interiors_of(Statement& statement, const Values& outside, bool is_ordered) {
  if (statement.as<Lanes>()) {
    const Values values = values_in(statement.body);
    const auto reduces = [](Value value) { return value.node().reduce_depth > 0; };
    const std::optional<Seam> seam = std::any_of(values.begin(), values.end(), reduces)
                                         ? std::nullopt
                                         : seam_in(values, joined(outside, statement.variables));
    Block interiors = {interior_of(statement, outside, is_ordered, seam, true)};
    if (seam) interiors.push_back(interior_of(statement, outside, is_ordered, seam, false));
    std::set<int64_t> only_at_edges = buffers_used_in(statement.body);
    for (const int64_t buffer : buffers_used_in(interiors)) only_at_edges.erase(buffer);
    statement.body.insert(statement.body.begin(), interiors.begin(), interiors.end());
    drop_prefetches_for_edges(statement.body, only_at_edges);
    return;
  }
  for (Statement& inner : statement.body) {
    split_interiors_of(inner, joined(outside, statement.variables),
                       is_ordered || has_ordered_total(statement));
  }
}

void split_interiors(Tree& tree) {
  for (Statement& statement : tree.body) split_interiors_of(statement, {});
}

bool is_only_at_edges(const Values& rows, const Nest& nest) {
  if (!nest.vector()) return false;
  Values guards;
  for (const Statement& leaf : nest.leaves) {
    if (const auto* write = leaf.as<Write>()) guards.push_back(write->guard);
    if (const auto* check = leaf.as<Check>()) guards.push_back(check->failed);
  }
  const Values outside = joined(rows, nest.outer);
  guards = Assumptions(nest.vector(), outside).simplified(guards);
  return std::all_of(guards.begin(), guards.end(),
                     [](Value guard) { return guard.is_constant(0); });
}

}  // namespace torch_ops::cpu
