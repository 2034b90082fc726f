#include <cstdlib>
#include <map>

#include "cuda/passes.h"
#include "ir/affine.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops::cuda {
namespace {

constexpr int64_t kWarp = kGpu.lanes;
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

// A thread, or a team of them, takes each point. Within it a team shares out `spread`, and each
// thread runs `serial`.
struct Assignment {
  Values points;
  Values spread;
  Values serial;
  bool terms_fastest = false;  // neighbouring threads differ in `spread`, not in `points`
};

Traffic traffic_along(const Program& program, const Nest& nest, const Values& points) {
  const Values& domain = nest.outer;
  Traffic traffic;
  const auto count = [&](int64_t buffer, const Values& indices) {
    const bool is_per_term = std::any_of(domain.begin(), domain.end(), [&](Value v) {
      return !contains(points, v) && any_uses(indices, v);
    });
    for (const Value variable : domain) {
      traffic[variable] += (is_per_term ? kTermWeight : 1) *
                           lines_touched(indices, program.buffers[buffer].shape, variable);
    }
  };
  for (const auto& [buffer, footprint] : footprints_of({nest})) {
    for (const Values& indices : footprint.indices) count(buffer, indices);
  }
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

void make_short_loops_serial(Assignment& loops) {
  const int64_t most = loops.terms_fastest ? kMostSerialContiguousTerms : kMostSerialTerms;
  Values spread = loops.spread;
  Values serial = loops.serial;
  for (int64_t terms = 1; !spread.empty(); spread.pop_back()) {
    const int64_t extent = fixed_extent(spread.back()).value_or(INT64_MAX);
    if (extent <= 0 || extent > most / terms) break;
    terms *= extent;
    serial.insert(serial.begin(), spread.back());
  }
  if (loops.terms_fastest && !spread.empty()) return;  // the threads need the contiguous loop
  loops.terms_fastest = false;
  loops.spread = spread;
  loops.serial = serial;
}

// The terms keep the order of their loops, whatever the traffic.
void assign_ordered_terms(const Nest& nest, Assignment& loops) {
  const Values terms = those(nest.outer, [&](Value v) { return !contains(loops.points, v); });
  const bool is_shared = nest.order() != Order::Sequential &&
                         std::all_of(terms.begin(), terms.end(), has_uniform_bounds);
  loops.spread = is_shared ? terms : Values();
  loops.serial = is_shared ? Values() : terms;
  loops.terms_fastest = is_shared && nest.order() == Order::AlongRows;
}

Assignment assign(const Program& program, const Nest& nest) {
  const Values& domain = nest.outer;
  const Values writing = writing_variables(nest.leaves[0], domain);
  Assignment loops{
      those(writing, has_uniform_bounds),
      those(domain, [&](Value v) { return has_uniform_bounds(v) && !contains(writing, v); }),
      those(domain, [](Value v) { return !has_uniform_bounds(v); })};
  if (loops.spread.empty() && !loops.serial.empty()) {
    loops.spread = {loops.serial.front()};
    loops.serial.erase(loops.serial.begin());
  }

  Traffic traffic = traffic_along(program, nest, loops.points);
  const int64_t along_points = put_fastest_last(loops.points, traffic);
  if (nest.has_fixed_order()) {
    assign_ordered_terms(nest, loops);
  } else {
    loops.terms_fastest = put_fastest_last(loops.spread, traffic) < along_points;
    make_short_loops_serial(loops);
  }
  return loops;
}

}  // namespace

void assign_loops(Tree& tree) {
  for (Statement& statement : tree.body) {
    if (!statement.as<Phase>()) continue;
    Nest nest(statement);
    const auto [points, spread, serial, terms_fastest] = assign(tree.program, nest);
    Tasks launch;
    launch.lanes_are_adjacent = terms_fastest;
    launch.is_on_host =
        nest.is_check() && nest.scope == kTop && needs_no_data(nest.leaves[0], nest.outer);
    std::tie(nest.outer, nest.lanes, nest.inner) = std::tuple(Values(), spread, serial);
    statement = {launch, points, {nest.phase()}, nest.scope};
  }
}

}  // namespace torch_ops::cuda
