#include <cstdlib>
#include <map>

#include "cuda/plan.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops::cuda {
namespace {

constexpr int64_t kWarp = 32;
// The step assumed of an index that is not affine, such as one read from data.
constexpr int64_t kIrregularStep = 4;
// How much more an access counts when it is made for each term.
constexpr int64_t kTermWeight = 16;
// Loops of fixed length up to these are cheaper to run than to share out.
constexpr int64_t kMostSerialTerms = 128;
constexpr int64_t kMostSerialContiguousTerms = 16;

// About how many cache lines a warp touches when its threads differ in `variable`.
int64_t lines_touched(const Values& indices, const Values& shape, Value variable) {
  int64_t lines = 0;
  int64_t stride = 1;
  for (size_t axis = indices.size(); axis-- > 0;) {
    const Value index = is_folded_index(indices[axis]) ? indices[axis][0] : indices[axis];
    if (index.uses(variable)) {
      const int64_t step = std::clamp(slope(index, variable).value_or(0), -kWarp, kWarp);
      lines += stride * (step == 0 ? kIrregularStep : std::abs(step));
    }
    const int64_t extent = shape[axis].is_constant() ? shape[axis].integer() : kWarp;
    stride = std::min(stride * std::clamp<int64_t>(extent, 1, kWarp), kWarp);
  }
  return std::clamp<int64_t>(lines, 1, kWarp);
}

using Traffic = std::map<Value, int64_t>;

Traffic traffic_along(const Program& program, const Phase& phase, const Values& domain) {
  Traffic traffic;
  const auto count = [&](int64_t buffer, const Values& indices) {
    const bool is_per_term = std::any_of(domain.begin(), domain.end(), [&](Value v) {
      return !contains(phase.points, v) && any_uses(indices, v);
    });
    for (const Value variable : domain) {
      traffic[variable] += (is_per_term ? kTermWeight : 1) *
                           lines_touched(indices, program.buffers[buffer].shape, variable);
    }
  };
  for (const PlannedStore& planned : phase.stores) {
    if (!planned.store.is_check()) count(planned.store.buffer, planned.store.indices);
  }
  for (const Value load : phase.loads()) count(load.integer(), load.operands());
  return traffic;
}

// Moves the variable with the least traffic to the end, and returns that traffic.
int64_t put_fastest_last(Values& variables, Traffic& traffic) {
  if (variables.empty()) return INT64_MAX;
  const auto best = std::min_element(variables.rbegin(), variables.rend(),
                                     [&](Value a, Value b) { return traffic[a] < traffic[b]; });
  std::rotate(best.base() - 1, best.base(), variables.end());
  return traffic[variables.back()];
}

void make_short_loops_serial(Phase& phase) {
  const int64_t most = phase.terms_fastest ? kMostSerialContiguousTerms : kMostSerialTerms;
  Values spread = phase.spread;
  Values serial = phase.serial;
  for (int64_t terms = 1; !spread.empty(); spread.pop_back()) {
    const int64_t extent = fixed_extent(spread.back()).value_or(INT64_MAX);
    if (extent <= 0 || extent > most / terms) break;
    terms *= extent;
    serial.insert(serial.begin(), spread.back());
  }
  if (phase.terms_fastest && !spread.empty()) return;  // the threads need the contiguous loop
  phase.terms_fastest = false;
  phase.spread = spread;
  phase.serial = serial;
}

// The terms keep the order of their loops, whatever the traffic.
void assign_ordered_terms(Phase& phase) {
  const Store& store = phase.stores[0].store;
  const Values terms = those(store.domain, [&](Value v) { return !contains(phase.points, v); });
  const bool is_shared = store.order != Order::Sequential &&
                         std::all_of(terms.begin(), terms.end(), has_uniform_bounds);
  phase.spread = is_shared ? terms : Values();
  phase.serial = is_shared ? Values() : terms;
  phase.terms_fastest = is_shared && store.order == Order::AlongRows;
}

}  // namespace

void assign_loops(const Program& program, Phase& phase) {
  const Values& domain = phase.stores[0].store.domain;
  const Values writing = writing_variables(phase.stores[0].store);
  phase.reduces = writing.size() < domain.size();
  phase.points = those(writing, has_uniform_bounds);
  phase.spread =
      those(domain, [&](Value v) { return has_uniform_bounds(v) && !contains(writing, v); });
  phase.serial = those(domain, [](Value v) { return !has_uniform_bounds(v); });
  if (phase.spread.empty() && !phase.serial.empty()) {
    phase.spread = {phase.serial.front()};
    phase.serial.erase(phase.serial.begin());
  }

  Traffic traffic = traffic_along(program, phase, domain);
  const int64_t along_points = put_fastest_last(phase.points, traffic);
  if (phase.has_fixed_order()) return assign_ordered_terms(phase);
  phase.terms_fastest = put_fastest_last(phase.spread, traffic) < along_points;
  make_short_loops_serial(phase);
}

}  // namespace torch_ops::cuda
