// Copies a phase's writes for several values of a variable. Equal values are one node, so the
// copies share whatever loads and arithmetic they have in common.
#include "cuda/jam.h"

#include <algorithm>
#include <utility>

#include "cuda/packs.h"
#include "cuda/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"

namespace torch_ops::cuda {
namespace {

constexpr int64_t kCopies = 4;
constexpr int64_t kMostCopies = 9;  // of a loop of fixed length, which then disappears
// This keeps a thread within its registers.
constexpr size_t kMostWrites = kGpu.registers / 8;
// A multiprocessor loads for a quarter as many threads per cycle as it computes for.
constexpr int64_t kLoadWork = 4;
// A cheaper point takes less time than its loads, so a thread keeps those of several in flight.
constexpr int64_t kCheapWork = 160;
constexpr double kWorthwhileShare = 0.85;

Statement jammed(Statement launch, Value variable) {
  Graph& graph = variable.graph();
  Values& points = launch.variables;
  const int64_t extent = fixed_extent(variable).value_or(INT64_MAX);
  const bool is_fastest = variable == points.back() && !launch.as<Tasks>()->lanes_are_adjacent;
  const bool is_whole = extent > 0 && extent <= kMostCopies && !is_fastest;
  const Value copies = graph.integer(is_whole ? extent : kCopies);

  const auto position = std::find(points.begin(), points.end(), variable);
  Value first = graph.integer(0);
  Value step = graph.integer(1);
  if (is_whole) {
    points.erase(position);
  } else {
    const Value count = apply(Prim::FloorDiv, {variable[1] + copies - step, copies});
    *position = graph.variable(first, count);
    // Copies that lie side by side share more, but along the fastest axis they would not coalesce.
    first = is_fastest ? *position : *position * copies;
    if (is_fastest) step = count;
  }

  Nest nest(launch.body[0]);
  const Block original = std::exchange(nest.leaves, {});
  for (int64_t copy = 0; copy < copies.integer(); ++copy) {
    const Value point = first + graph.integer(copy) * step;
    Block moved = original;
    substitute(moved, {{variable, point}});
    for (Write* write : writes_in(moved)) write->exists = in_range(point, variable[1]);
    nest.leaves.insert(nest.leaves.end(), moved.begin(), moved.end());
  }
  launch.body = {nest.phase()};
  return launch;
}

// A copy past the end computes with zeros, which could make a loop with varying bounds endless.
bool can_jam(const Nest& nest) {
  const Values loops = nest.loops();
  const Values values = values_in(nest.leaves);
  return !nest.is_check() && std::all_of(loops.begin(), loops.end(), has_uniform_bounds) &&
         std::all_of(values.begin(), values.end(),
                     [](Value value) { return value.node().reduce_depth == 0; });
}

}  // namespace

int64_t work_of(const Program& program, const Values& points, const Nest& nest,
                const Packing& packing) {
  const bool sums = reduces(nest);
  const auto repeats = [&](Value node) {
    const Values& variables = node.free_variables();
    return std::any_of(variables.begin(), variables.end(),
                       [&](Value v) { return !sums || !contains(points, v); });
  };
  const auto packed = packed_loads(program, packing, loads_in(nest.leaves));
  int64_t work = static_cast<int64_t>(nest.leaves.size()) * (sums ? 1 : kLoadWork);
  for (const Value node : nest.nodes(repeats)) {
    const bool is_lone_load = node.kind() == Kind::Load && packed.count(node) == 0;
    work += is_lone_load ? std::max(own_cost(node), kLoadWork) : own_cost(node);
  }
  return work;
}

Jam best_jam(const Tree& tree, const Statement& launch) {
  const Nest nest(launch.body[0]);
  const Values& points = launch.variables;
  const int64_t work = work_of(tree.program, points, nest);
  Jam best{launch, static_cast<double>(work)};
  if (!can_jam(nest) || work > kMostWork) return best;
  // A batch is often too short to be worth dividing.
  Values candidates =
      those(points, [&](Value v) { return !is_batch_variable(tree.program, tree.variant, v); });
  if (candidates.empty() && !points.empty()) candidates = {points.back()};

  const double most_share = !reduces(nest) && work <= kCheapWork ? 2 : kWorthwhileShare;
  double least = most_share * static_cast<double>(work);
  for (const Value variable : those(candidates, is_axis)) {
    Statement candidate = jammed(launch, variable);
    const Nest joint(candidate.body[0]);
    const int64_t joint_work = work_of(tree.program, candidate.variables, joint);
    const size_t copies = joint.leaves.size() / nest.leaves.size();
    const double per_point = static_cast<double>(joint_work) / static_cast<double>(copies);
    if (joint.leaves.size() <= kMostWrites && joint_work <= kMostWork && per_point < least) {
      least = per_point;
      best = {std::move(candidate), per_point};
    }
  }
  return best;
}

void jam(Tree& tree) {
  for (Statement& launch : tree.body) {
    const Tasks* tasks = launch.as<Tasks>();
    if (tasks != nullptr && !tasks->condition && launch.body.size() == 1 && !runs_steps(launch))
      launch = best_jam(tree, launch).launch;
  }
}

}  // namespace torch_ops::cuda
