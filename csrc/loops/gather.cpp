// g[i + 1] += v(i) becomes g[i] += v(i - 1) where i - 1 is in range. Each element then has one
// writer, so the loop needs no zero fill and splits freely between threads.
#include <algorithm>
#include <set>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops {
namespace {

// In simple instructions: what recomputing a value at other offsets must cost before it is stored.
constexpr int64_t kWorthStoring = 64;
constexpr int kMostStoredValues = 8;
constexpr size_t kMostCandidates = 256;
// The trip count assumed of a loop that shifts an index.
constexpr int64_t kLoopShifts = 8;

struct Inverse {
  ValueMap old_variables;  // in terms of the new ones
  Values domain;
  Values indices;
  Value in_domain;        // the old variables are in their ranges
  Value in_buffer;        // over the old variables: no boundary folded the index
  Values shifting_loops;  // the other variables that the indices use
};

// Whether a loop over `extent` cells is about as long as the loop over `variable`.
bool is_as_long(Value variable, Value extent) {
  const Affine own(variable[1]);
  const Affine axis(extent);
  if (axis.terms.empty()) return own.terms.empty() && own.constant >= axis.constant / 2;
  return std::includes(own.terms.begin(), own.terms.end(), axis.terms.begin(), axis.terms.end());
}

// Whether `index` is a constant plus a small multiple of one variable.
bool has_short_step(Value index) {
  return index.kind() == Kind::Affine && index.operands().size() == 1 &&
         index[0].kind() == Kind::Variable && index.coefficients()[0] > 1 &&
         index.coefficients()[0] <= kLongestStep;
}

std::optional<Value> variable_to_solve(const Program& program, const Store& store, size_t axis,
                                       Value index, Value extent) {
  Values other_axes = store.indices;
  other_axes.erase(other_axes.begin() + static_cast<ptrdiff_t>(axis));
  const bool has_other_loops = is_repeated(program, store) ||
                               std::any_of(store.domain.begin(), store.domain.end(),
                                           [&](Value v) { return !any_uses(store.indices, v); });
  for (const Value variable : store.domain) {
    const int64_t step = slope(index, variable).value_or(0);
    if (!is_axis(variable) || any_uses(other_axes, variable) ||
        bounds_use(store.domain, variable)) {
      continue;
    }
    // Only the cells that a step reaches get a term, and `split_loops` knows which those are.
    if (has_short_step(index) && step != 0 && !has_other_loops) return variable;
    if (step != 1 && step != -1) continue;
    // A short loop stretched over a long axis would multiply the work of the other loops.
    if (is_as_long(variable, extent) || (!has_other_loops && index.free_variables().size() == 1)) {
      return variable;
    }
  }
  return std::nullopt;
}

std::optional<Inverse> invert(const Program& program, const Store& store) {
  if (store.is_check() || store.is_product || store.combine != Combine::Add ||
      fills_plane(program, store) || adds_while_loop_reads(program, store))
    return {};
  Graph& graph = *program.graph;
  Inverse inverse{{}, store.domain, store.indices, graph.boolean(true), graph.boolean(true), {}};
  for (size_t axis = 0; axis < store.indices.size(); ++axis) {
    const Value extent = program.buffers[store.buffer].shape[axis];
    const Value stored_at = store.indices[axis];
    if (stored_at.is_constant() || stored_at.kind() == Kind::Step) continue;
    const bool is_folded = is_folded_index(stored_at) && stored_at[1] == extent;
    const Value index = is_folded ? stored_at[0] : stored_at;
    const std::optional<Value> variable = variable_to_solve(program, store, axis, index, extent);
    if (!variable) return {};

    const Value cell = graph.numbered_variable(variable->integer(), graph.integer(0), extent);
    const Value step = graph.integer(slope(index, *variable).value_or(0));
    const Value shift = index - step * *variable;
    Value solved = apply(Prim::FloorDiv, {cell - shift, step});
    const Value rest = apply(Prim::FloorMod, {cell - shift, step});
    inverse.in_domain = inverse.in_domain & equal(rest, graph.integer(0));
    if (is_folded && stored_at.is(Prim::Wrap) && (*variable)[1] == extent && rest.is_constant() &&
        !shift.node().has_load) {
      solved = apply(Prim::Wrap, {solved, extent});  // a rotation has an exact inverse
    } else {
      inverse.in_domain = inverse.in_domain & in_range(solved, (*variable)[1]);
      if (is_folded) inverse.in_buffer = inverse.in_buffer & in_range(index, extent);
    }
    inverse.old_variables[*variable] = solved;
    inverse.indices[axis] = cell;
    std::replace(inverse.domain.begin(), inverse.domain.end(), *variable, cell);
    const Values& loops = shift.free_variables();
    inverse.shifting_loops.insert(inverse.shifting_loops.end(), loops.begin(), loops.end());
  }
  return inverse;
}

// Whether the store fills a piece that starts part of the way along an axis, as x[2 * n + i] does.
bool is_later_piece(const Program& program, const Store& store) {
  for (size_t axis = 0; !store.is_check() && axis < store.indices.size(); ++axis) {
    const Value index = store.indices[axis];
    if (index.free_variables().size() != 1) continue;
    const Value variable = index.free_variables()[0];
    if (slope(index, variable) == 1 && !(index - variable).is_constant() &&
        !is_as_long(variable, program.buffers[store.buffer].shape[axis])) {
      return true;
    }
  }
  return false;
}

// Inverted, every piece would be computed along the whole axis, and none could share its work.
std::vector<Store> take_pieces(Program& program) {
  std::set<int64_t> buffers;
  for (const Store& store : program.stores) {
    if (is_later_piece(program, store)) buffers.insert(store.buffer);
  }
  const auto first = std::stable_partition(
      program.stores.begin(), program.stores.end(), [&buffers](const Store& store) {
        return store.combine != Combine::Add || buffers.count(store.buffer) == 0;
      });
  std::vector<Store> pieces(first, program.stores.end());
  program.stores.erase(first, program.stores.end());
  return pieces;
}

// The stores' values, by the offset at which an inverted store computes them.
std::map<Values, Values> values_by_offset(const std::vector<Store*>& stores) {
  std::map<Values, Values> values;
  for (const Store* store : stores) {
    Values offset;
    for (const Value index : store->indices) {
      if (has_short_step(index)) {  // the cells of one step are computed together
        offset.push_back(
            apply(Prim::FloorDiv, {index, index.graph().integer(index.coefficients()[0])}));
      } else if (!index.is_constant() && index.kind() != Kind::Step) {
        offset.push_back(index);
      }
    }
    values[offset].push_back(store->value);
  }
  return values;
}

// The value whose recomputation at each offset would cost the most, if that is worth a temporary.
Value costliest_shared(const Program& program, const std::vector<Store*>& stores,
                       const Stager& stager) {
  Values shifting_loops;
  for (const Store* store : stores) {
    if (const auto inverse = invert(program, *store)) {
      shifting_loops.insert(shifting_loops.end(), inverse->shifting_loops.begin(),
                            inverse->shifting_loops.end());
    }
  }
  std::map<Value, int64_t, std::function<bool(Value, Value)>> evaluations(
      [](Value a, Value b) { return b < a; });
  for (const auto& entry : values_by_offset(stores)) {
    for (const Value node : topological(entry.second)) {
      const bool is_reused = std::any_of(shifting_loops.begin(), shifting_loops.end(),
                                         [node](Value loop) { return !node.uses(loop); });
      evaluations[node] += is_reused ? kLoopShifts : 1;
    }
  }

  const auto varies = [](Value node) { return !node.free_variables().empty(); };
  Value best;
  int64_t best_saving = kWorthStoring;
  size_t candidates = 0;
  for (const auto& [node, count] : evaluations) {
    if (count < 2 || node.kind() != Kind::Apply || node.type() != Type::Real ||
        !stager.fits(node)) {
      continue;
    }
    const int64_t saving = (cost({node}, varies) - 1) * (count - 1);
    if (saving > best_saving) std::tie(best, best_saving) = std::pair(node, saving);
    if (++candidates == kMostCandidates) break;
  }
  return best;
}

// Whether the offsets would repeat more work than it costs to store every value.
bool shares_too_much(const std::vector<Store*>& stores) {
  Values all;
  int64_t repeated = 0;
  for (const auto& entry : values_by_offset(stores)) {
    repeated += cost(entry.second);
    all.insert(all.end(), entry.second.begin(), entry.second.end());
  }
  return repeated - cost(all) > kWorthStoring * static_cast<int64_t>(stores.size());
}

// Computes the terms together, each into a plane of one temporary. The stores only move them.
void store_terms(Program& program, const std::vector<Store*>& stores, const Values& terms,
                 std::vector<Store>& added) {
  Graph& graph = *program.graph;
  const Values& domain = stores[0]->domain;
  Values shape = extents_of(domain);
  shape.insert(shape.begin(), graph.integer(static_cast<int64_t>(terms.size())));
  const int64_t buffer = program.add_buffer({"terms", Role::Temporary, Type::Real, shape});
  program.buffers[buffer].scope = stores[0]->scope;
  for (size_t k = 0; k < terms.size(); ++k) {
    Store& plane = added.emplace_back(program.assignment(buffer, domain, terms[k]));
    plane.indices.insert(plane.indices.begin(), graph.integer(static_cast<int64_t>(k)));
    stores[k]->value = program.load(buffer, plane.indices);
    stores[k]->guard = graph.boolean(true);
  }
}

void store_shared_values(Program& program) {
  std::map<std::pair<int64_t, Values>, std::vector<Store*>> by_domain;
  for (Store& store : program.stores) {
    if (is_assignment(program, store) || invert(program, store)) {
      by_domain[{store.scope, store.domain}].push_back(&store);
    }
  }
  Stager stager(program);
  std::vector<Store> planes;
  for (const auto& [loops, stores] : by_domain) {
    const Values& domain = loops.second;
    std::vector<Store*> sums;
    Values terms;
    for (Store* store : stores) {
      // The planes are stored together, so none may wait for another through a temporary.
      const bool is_last = program.buffers[store->buffer].role == Role::Output;
      if (is_last && store->combine == Combine::Add && store->value.type() == Type::Real &&
          store->value.free_variables().size() == domain.size() && stager.fits(store->value)) {
        sums.push_back(store);
        terms.push_back(guarded_value(*store));
      }
    }
    for (int round = 0; round < kMostStoredValues; ++round) {
      const Value shared = costliest_shared(program, stores, stager);
      if (!shared) break;
      const Value load = stager.stage(shared, "shared");
      Rewriter rewriter(*program.graph,
                        [=](Value old, const Values&) { return old == shared ? load : Value(); });
      for (Store* store : stores) store->value = rewriter(store->value);
    }
    if (shares_too_much(sums)) store_terms(program, sums, terms, planes);
  }
  stager.finish();
  program.stores.insert(program.stores.end(), planes.begin(), planes.end());
}

}  // namespace

void gather(Program& program) {
  const std::vector<Store> pieces = take_pieces(program);
  store_shared_values(program);
  std::vector<Store> stores;
  for (const Store& store : program.stores) {
    const std::optional<Inverse> inverse = invert(program, store);
    if (!inverse) {
      stores.push_back(store);
      continue;
    }
    const Values moved = substitute({store.value, store.guard}, inverse->old_variables);
    stores.push_back(
        {inverse->domain, store.buffer, inverse->indices, moved[0], inverse->in_domain & moved[1]});
    stores.back().order = store.order;
    stores.back().scope = store.scope;
    Store edge = store;
    edge.guard = store.guard & ~inverse->in_buffer;
    stores.push_back(std::move(edge));
  }
  stores.insert(stores.end(), pieces.begin(), pieces.end());
  program.stores = std::move(stores);
}

}  // namespace torch_ops
