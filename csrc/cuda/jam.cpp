// Copies a phase's stores for several values of a variable. Equal values are one node, so the
// copies share whatever loads and arithmetic they have in common.
#include <optional>

#include "cuda/plan.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::cuda {
namespace {

constexpr int64_t kCopies = 4;
constexpr int64_t kMostCopies = 9;  // of a loop of fixed length, which then disappears
// These two keep a thread within its registers.
constexpr size_t kMostStores = 16;
constexpr int64_t kMostWork = 640;
// A multiprocessor loads for a quarter as many threads per cycle as it computes for.
constexpr int64_t kLoadWork = 4;
// A cheaper point takes less time than its loads, so a thread keeps those of several in flight.
constexpr int64_t kCheapWork = 160;
constexpr double kWorthwhileShare = 0.85;

// Of one pass through the innermost loop.
int64_t work_of(const Phase& phase) {
  const auto repeats = [&](Value node) {
    const Values& variables = node.free_variables();
    return std::any_of(variables.begin(), variables.end(),
                       [&](Value v) { return !phase.reduces || !contains(phase.points, v); });
  };
  int64_t work = static_cast<int64_t>(phase.stores.size()) * (phase.reduces ? 1 : kLoadWork);
  for (const Value node : topological(phase.roots(), repeats)) {
    work += node.kind() == Kind::Load ? std::max(own_cost(node), kLoadWork) : own_cost(node);
  }
  return work;
}

Phase jammed(const Phase& phase, Value variable) {
  Graph& graph = variable.graph();
  const int64_t extent = fixed_extent(variable).value_or(INT64_MAX);
  const bool is_fastest = variable == phase.points.back() && !phase.terms_fastest;
  const bool is_whole = extent > 0 && extent <= kMostCopies && !is_fastest;
  const Value copies = graph.integer(is_whole ? extent : kCopies);

  Phase result = phase;
  const auto position = std::find(result.points.begin(), result.points.end(), variable);
  Value first = graph.integer(0);
  Value step = graph.integer(1);
  if (is_whole) {
    result.points.erase(position);
  } else {
    const Value count = apply(Prim::FloorDiv, {variable[1] + copies - step, copies});
    *position = graph.variable(first, count);
    // Copies that lie side by side share more, but along the fastest axis they would not coalesce.
    first = is_fastest ? *position : *position * copies;
    if (is_fastest) step = count;
  }

  result.stores.clear();
  for (int64_t copy = 0; copy < copies.integer(); ++copy) {
    const ValueMap moved = {{variable, first + graph.integer(copy) * step}};
    const Value exists = in_range(moved.at(variable), variable[1]);
    for (const PlannedStore& planned : phase.stores) {
      result.stores.push_back({substitute(planned.store, moved), planned.write,
                               substitute(planned.exists, moved) & exists, planned.may_widen});
    }
  }
  return result;
}

// A copy past the end computes with zeros, which could make a loop with varying bounds endless.
bool can_jam(const Phase& phase) {
  const Values& domain = phase.stores[0].store.domain;
  const Values roots = phase.roots();
  return !phase.stores[0].store.is_check() &&
         std::all_of(domain.begin(), domain.end(), has_uniform_bounds) &&
         std::all_of(roots.begin(), roots.end(),
                     [](Value root) { return root.node().reduce_depth == 0; });
}

}  // namespace

void jam(const Program& program, const Variant& variant, Phase& phase) {
  if (!can_jam(phase)) return;
  // A batch is often too short to be worth dividing.
  const auto is_named = [&](Value v) { return !is_batch_variable(program, variant, v); };
  Values candidates = those(phase.points, is_named);
  if (candidates.empty() && !phase.points.empty()) candidates = {phase.points.back()};

  const int64_t work = work_of(phase);
  double least_share = !phase.reduces && work <= kCheapWork ? 2 : kWorthwhileShare;
  std::optional<Phase> best;
  for (const Value variable : those(candidates, is_axis)) {
    if (work > kMostWork) break;
    Phase candidate = jammed(phase, variable);
    const int64_t joint_work = work_of(candidate);
    const auto copies = static_cast<int64_t>(candidate.stores.size() / phase.stores.size());
    const double share = static_cast<double>(joint_work) / static_cast<double>(work * copies);
    if (candidate.stores.size() <= kMostStores && joint_work <= kMostWork && share < least_share) {
      least_share = share;
      best = std::move(candidate);
    }
  }
  if (best) phase = *std::move(best);
}

}  // namespace torch_ops::cuda
