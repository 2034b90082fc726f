#include "loops/products/contraction.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/change_loops.h"
#include "loops/footprint.h"
#include "loops/products/products.h"

namespace torch_ops {
namespace {

constexpr size_t kMostParts = 64;
constexpr size_t kMostFactors = 32;
// With constant lengths up to these, a sum does better in registers.
constexpr double kFewTerms = 8;
constexpr double kFewRows = 4;

// A loop whose length is not a constant counts as this long.
constexpr double kLongLoop = 1024;

double volume(const Values& loops) {
  double points = 1;
  for (const Value loop : loops) {
    const std::optional<int64_t> extent = fixed_extent(loop);
    points *= extent ? static_cast<double>(*extent) : kLongLoop;
  }
  return points;
}

std::optional<Store> over_axes(Store store) {
  for (size_t k = store.domain.size(); k-- > 0;) {
    const Value loop = store.domain[k];
    if (fixed_extent(loop) == 1) {
      store = with_loops(store, loop, {}, loop[0]);
    } else if (!is_axis(loop)) {
      const std::optional<Box> box = box_of(loop);
      if (!box) return std::nullopt;
      const Value point = box->first + box->axis;
      store = with_loops(store, loop, {box->axis}, point);
      store.guard = store.guard & less_equal(loop[0], point) & less(point, loop[1]);
    }
  }
  return store;
}

// The stores that add up to this one; none if its value is no sum or choice.
std::vector<Store> split_once(const Store& store) {
  const Value value = store.value;
  const Value always = value.graph().boolean(true);
  std::vector<Store> parts;
  const auto add = [&](Value term, Value condition) {
    if (term.is_constant(0)) return;
    parts.push_back(store);
    parts.back().value = term;
    parts.back().guard = store.guard & condition;
  };
  if (value.is(Prim::Select)) add(value[1], value[0]), add(value[2], ~value[0]);
  if (value.is(Prim::Add)) add(value[0], always), add(value[1], always);
  if (value.is(Prim::Sub)) add(value[0], always), add(-value[1], always);
  if (value.is(Prim::Fma)) add(value[0] * value[1], always), add(value[2], always);
  return parts;
}

// One side of a contraction in the making.
struct Side {
  std::vector<Factor> factors;
  Values conditions;

  bool uses(Value loop) const {
    return std::any_of(factors.begin(), factors.end(),
                       [=](const Factor& factor) { return factor.value.uses(loop); });
  }
  bool covers(Value value) const {
    const Values& loops = value.free_variables();
    return std::all_of(loops.begin(), loops.end(), [this](Value loop) { return uses(loop); });
  }
  bool is_load() const {
    return factors.size() == 1 && conditions.empty() && factors[0].value.kind() == Kind::Load;
  }
  Value value(Graph& graph) const {
    Value condition = graph.boolean(true);
    for (const Value clause : conditions) condition = condition & clause;
    return select(condition, multiplied(graph.real(1), factors), graph.real(0));
  }
};

// Tries to part the factors that use `row` from those that use `column`.
class Parting {
 public:
  Parting(const Store& store, Value row, Value column)
      : store_(store),
        graph_(row.graph()),
        row_(row),
        column_(column),
        summed_(those(store.domain, [&](Value v) { return !any_uses(store.indices, v); })) {}

  std::optional<Contraction> run() {
    Contraction found{store_, {}, {}, {}, {}};
    std::vector<Factor> neutral;
    for (const Factor& factor : factors()) {
      if (is_mixed(factor.value) && is_per_term(factor.value)) return std::nullopt;
      Side* side = side_of(factor.value);
      (is_mixed(factor.value) ? found.outer
       : side != nullptr      ? side->factors
                              : neutral)
          .push_back(factor);
    }
    if (left_.factors.empty() || right_.factors.empty()) return std::nullopt;

    found.store.guard = graph_.boolean(true);
    for (const Value clause : clauses_of(store_.guard)) {
      if (!is_per_term(clause)) {
        found.store.guard = found.store.guard & clause;
      } else if (is_mixed(clause) || !found.outer.empty()) {
        return std::nullopt;
      } else if (Side* side = side_of(clause)) {
        side->conditions.push_back(clause);
        found.is_half_guarded = true;
      } else {
        left_.conditions.push_back(clause);
        right_.conditions.push_back(clause);
      }
    }
    for (const Factor& factor : neutral) {
      const bool goes_right =
          right_.covers(factor.value) && (!left_.covers(factor.value) || !right_.is_load());
      (goes_right ? right_ : left_).factors.push_back(factor);
    }
    found.left = left_.value(graph_);
    found.right = right_.value(graph_);
    found.terms =
        those(summed_, [&](Value loop) { return found.left.uses(loop) && found.right.uses(loop); });
    // An empty sum is 0, even with an infinite factor.
    for (const Value loop : found.outer.empty() ? Values() : found.terms) {
      found.store.guard = found.store.guard & less(loop[0], loop[1]);
    }
    return found;
  }

 private:
  bool is_mixed(Value value) const { return value.uses(row_) && value.uses(column_); }
  bool is_per_term(Value value) const {
    return std::any_of(summed_.begin(), summed_.end(), [=](Value v) { return value.uses(v); });
  }
  Side* side_of(Value value) {
    return value.uses(row_) ? &left_ : value.uses(column_) ? &right_ : nullptr;
  }

  // Only what mixes the two loops is taken apart, so the rest is computed as it was written.
  std::vector<Factor> factors() const {
    std::vector<Factor> found;
    for (Values pending = {store_.value}; !pending.empty();) {
      const Value node = pending.back();
      pending.pop_back();
      const bool opens =
          is_mixed(node) && is_per_term(node) && found.size() + pending.size() < kMostFactors;
      if (opens && node.is(Prim::Mul)) {
        pending.insert(pending.end(), {node[1], node[0]});
      } else if (opens && (node.is(Prim::Div) || node.is(Prim::Neg))) {
        found.push_back(node.is(Prim::Div) ? Factor{node[1], true} : Factor{graph_.real(-1)});
        pending.push_back(node[0]);
      } else {
        found.push_back({node});
      }
    }
    return found;
  }

  const Store& store_;
  Graph& graph_;
  const Value row_, column_;
  const Values summed_;
  Side left_, right_;
};

// Of all ways to part the factors, the one with the largest matrices.
std::optional<Contraction> best_contraction(const Store& store, bool may_half_guard) {
  std::optional<Contraction> best;
  double largest = 0;
  for (auto row = store.domain.begin(); row != store.domain.end(); ++row) {
    for (auto column = row + 1; column != store.domain.end(); ++column) {
      std::optional<Contraction> found = Parting(store, *row, *column).run();
      if (!found || (found->is_half_guarded && !may_half_guard)) continue;
      const Values cell =
          those(store.domain, [&](Value loop) { return !contains(found->terms, loop); });
      const Roles roles(store.domain, cell, found->left, found->right);
      const double rows = volume(roles.rows);
      const double columns = volume(roles.columns);
      const double terms = volume(roles.terms);
      if (std::min(rows, columns) <= kFewRows || terms <= kFewTerms) continue;
      if (rows * columns * terms > largest) best = std::move(found);
      largest = std::max(largest, rows * columns * terms);
    }
  }
  return best;
}

}  // namespace

std::vector<Access> accesses_of(const Store& store) {
  std::vector<Access> accesses;
  for (const Value load : loads_of(store)) accesses.push_back({load.integer(), load.operands()});
  if (!store.is_check()) accesses.push_back({store.buffer, store.indices});
  return accesses;
}

Values clauses_of(Value condition) {
  Values clauses;
  topological({condition}, [&clauses](Value node) {
    if (!node.is(Prim::And) && !node.is_constant(1)) clauses.push_back(node);
    return node.is(Prim::And);
  });
  std::sort(clauses.begin(), clauses.end());
  return clauses;
}

Value multiplied(Value value, const std::vector<Factor>& factors) {
  for (const Factor& factor : factors) value = factor.divides ? value : value * factor.value;
  for (const Factor& factor : factors) value = factor.divides ? value / factor.value : value;
  return value;
}

Roles::Roles(const Values& loops, const Values& result, Value left, Value right) {
  for (const Value loop : loops) {
    if (left.uses(loop) != right.uses(loop)) {
      (left.uses(loop) ? rows : columns).push_back(loop);
    } else {
      (any_uses(result, loop) ? batch : terms).push_back(loop);
    }
  }
}

const Values& Roles::of(Value loop) const {
  if (contains(rows, loop)) return rows;
  if (contains(columns, loop)) return columns;
  return contains(terms, loop) ? terms : batch;
}

bool has_wild_loop(const Program& program, const Values& roots) {
  const Values nodes = topological(roots);
  return std::any_of(nodes.begin(), nodes.end(), [&](Value node) {
    return node.kind() == Kind::Variable && is_unbounded(program, node);
  });
}

std::optional<Box> box_of(Value variable) {
  if (!is_call_constant(variable[0]) && !is_call_constant(variable[1])) return std::nullopt;
  const std::optional<Interval> begin = interval_of(variable[0], is_call_constant);
  const std::optional<Interval> end = interval_of(variable[1], is_call_constant);
  if (!begin || !end) return std::nullopt;
  Graph& graph = variable.graph();
  return Box{begin->lowest, graph.numbered_variable(variable.integer(), graph.integer(0),
                                                    end->highest - begin->lowest)};
}

Parts find_contractions(const Program& program, const Store& whole, bool may_half_guard) {
  const bool is_sum = !whole.is_check() && whole.combine == Combine::Add &&
                      whole.value.type() == Type::Real && whole.domain.size() >= 3;
  if (!is_sum || whole.has_fixed_order() || has_wild_loop(program, whole.roots())) return {};
  const std::optional<Store> store = over_axes(whole);
  const auto is_indexed = [&store](Value loop) { return any_uses(store->indices, loop); };
  if (!store || std::all_of(store->domain.begin(), store->domain.end(), is_indexed)) return {};

  Parts parts;
  std::vector<Store> pending = {*store};
  for (size_t k = 0; k < pending.size(); ++k) {
    const Store part = pending[k];
    if (std::optional<Contraction> found = best_contraction(part, may_half_guard)) {
      parts.contractions.push_back(*std::move(found));
      continue;
    }
    const std::vector<Store> pieces =
        pending.size() < kMostParts ? split_once(part) : std::vector<Store>();
    pending.insert(pending.end(), pieces.begin(), pieces.end());
    if (pieces.empty()) parts.others.push_back(part);
  }
  return parts.contractions.empty() ? Parts() : parts;
}

}  // namespace torch_ops
