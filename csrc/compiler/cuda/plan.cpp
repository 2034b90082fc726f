#include "compiler/cuda/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/ir/affine.h"
#include "compiler/schedule/access.h"
#include "compiler/schedule/group_stores.h"

namespace torch_ops::cuda {
namespace {

// A loop of fixed length up to this is cheaper to run than to share out.
constexpr int64_t kMostSerialTerms = 128;
// A cheap point takes less time than its loads, so a thread keeps those of several in flight.
constexpr int kUnroll = 4;
constexpr int64_t kMostUnrolledCost = 128;
// Larger steps could wrap round and meet.
constexpr int64_t kLargestDistinctStep = 1 << 16;

template <class Test>
Values those(const Values& values, Test test) {
  Values kept;
  std::copy_if(values.begin(), values.end(), std::back_inserter(kept), test);
  return kept;
}

bool has_no_reduction(Value value) { return value.node().reduce_depth == 0; }
bool needs_no_data(Value value) { return has_no_reduction(value) && !value.node().has_load; }

// The host's math library and the device's differ in the last bits.
bool is_approximate(Value node) {
  return node.kind() == Kind::Apply && node.type() == Type::Real &&
         (node.is(Prim::Pow) || (node.prim() >= Prim::Rsqrt && node.prim() <= Prim::Erf));
}

bool is_host_check(const Store& store) {
  const Values roots = store.roots();
  return store.is_check() && std::all_of(roots.begin(), roots.end(), needs_no_data);
}

// The variables for each of whose values the store writes; it sums over the others first.
Values writing_variables(const Store& store) {
  const Values used = those(store.domain, [&](Value v) { return any_uses(store.indices, v); });
  const bool can_sum = !store.is_check() && store.combine != Combine::Set &&
                       std::all_of(used.begin(), used.end(), has_uniform_bounds);
  return can_sum ? used : store.domain;
}

// Whether the indices determine all of `unknown`, so that no two of its points meet.
bool is_injective(const Values& indices, Values unknown) {
  for (size_t before = SIZE_MAX; unknown.size() < before;) {
    before = unknown.size();
    for (const Value index : indices) {
      const Values used = those(unknown, [=](Value v) { return index.uses(v); });
      const int64_t step = used.size() == 1 ? slope(index, used[0]).value_or(0) : 0;
      if (step != 0 && step >= -kLargestDistinctStep && step <= kLargestDistinctStep) {
        unknown.erase(std::find(unknown.begin(), unknown.end(), used[0]));
      }
    }
  }
  return unknown.empty();
}

bool are_disjoint(const Plane& a, const Plane& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] && b[axis] && a[axis] != b[axis]) return true;
  }
  return false;
}

// Plain writes to one buffer share a launch only if they cannot meet.
bool conflict(const PlannedStore& a, const PlannedStore& b) {
  if (a.store.is_check() || a.store.buffer != b.store.buffer) return false;
  if (a.store.combine == Combine::Set || (a.write == Write::Atomic && b.write == Write::Atomic)) {
    return false;
  }
  return !are_disjoint(plane_of(a.store.indices), plane_of(b.store.indices));
}

// For each variable, how much of the launch's memory traffic is contiguous along it.
std::map<Value, size_t> contiguity(const Launch& launch, const Values& domain) {
  std::map<Value, size_t> scores;
  const auto vote = [&](const Values& indices) {
    const Values moving = those(indices, [](Value index) { return !index.is_constant(); });
    if (moving.empty()) return;
    const Value last = is_folded_index(moving.back()) ? moving.back()[0] : moving.back();
    const size_t rank = those(domain, [&](Value v) { return any_uses(indices, v); }).size();
    for (const Value variable : domain) {
      const int64_t step = slope(last, variable).value_or(0);
      if (step != 0 && step >= -2 && step <= 2) scores[variable] += rank * rank;
    }
  };
  for (const PlannedStore& planned : launch.stores) {
    if (!planned.store.is_check()) vote(planned.store.indices);
  }
  for (const Value node : topological(roots_of(launch))) {
    if (node.kind() == Kind::Load) vote(node.operands());
  }
  return scores;
}

// Moves the variable with the best score to the end, and returns that score.
size_t put_fastest_last(Values& variables, std::map<Value, size_t>& scores) {
  if (variables.empty()) return 0;
  const auto best = std::max_element(variables.rbegin(), variables.rend(),
                                     [&](Value a, Value b) { return scores[a] < scores[b]; });
  std::rotate(best.base() - 1, best.base(), variables.end());
  return scores[variables.back()];
}

void assign_loops(Launch& launch) {
  const Values& domain = launch.stores[0].store.domain;
  const Values writing = writing_variables(launch.stores[0].store);
  launch.reduces = writing.size() < domain.size();
  launch.points = those(writing, has_uniform_bounds);
  launch.spread =
      those(domain, [&](Value v) { return has_uniform_bounds(v) && !contains(writing, v); });
  launch.serial = those(domain, [](Value v) { return !has_uniform_bounds(v); });

  auto scores = contiguity(launch, domain);
  if (launch.spread.empty() && !launch.serial.empty()) {
    launch.spread = {launch.serial.front()};
    launch.serial.erase(launch.serial.begin());
  }
  const size_t along_points = put_fastest_last(launch.points, scores);
  launch.terms_fastest = put_fastest_last(launch.spread, scores) > along_points;

  for (int64_t terms = 1; !launch.terms_fastest && !launch.spread.empty();) {
    const int64_t extent = fixed_extent(launch.spread.back()).value_or(INT64_MAX);
    if (extent <= 0 || extent > kMostSerialTerms / terms) break;
    terms *= extent;
    launch.serial.insert(launch.serial.begin(), launch.spread.back());
    launch.spread.pop_back();
  }

  const Values roots = roots_of(launch);
  const bool is_straight = launch.spread.empty() && launch.serial.empty() &&
                           std::all_of(roots.begin(), roots.end(), has_no_reduction);
  if (is_straight && !launch.stores[0].store.is_check() && cost(roots) <= kMostUnrolledCost) {
    launch.unroll = kUnroll;
  }
}

// The group's stores in as few launches as have the same writers and no conflict.
void add_launches(const std::vector<Store>& group, std::vector<Launch>& launches) {
  const auto first = static_cast<ptrdiff_t>(launches.size());
  for (const Store& store : group) {
    const Values writing = writing_variables(store);
    const bool is_exclusive =
        store.is_check() || store.combine == Combine::Set || is_injective(store.indices, writing);
    const PlannedStore planned{store, is_exclusive ? Write::Update : Write::Atomic};
    const bool on_host = is_host_check(store);
    auto home = std::find_if(launches.begin() + first, launches.end(), [&](const Launch& launch) {
      return launch.checks_on_host == on_host &&
             writing_variables(launch.stores[0].store) == writing &&
             std::none_of(launch.stores.begin(), launch.stores.end(),
                          [&](const PlannedStore& other) { return conflict(other, planned); });
    });
    if (home == launches.end()) home = launches.emplace(home);
    home->checks_on_host = on_host;
    home->stores.push_back(planned);
  }
}

// If a buffer's first stores cover it between them they assign; otherwise it is filled first.
void choose_first_writes(const Program& program, std::vector<Launch>& launches) {
  struct History {
    Launch* first_launch = nullptr;
    std::vector<PlannedStore*> stores;
  };
  std::map<int64_t, History> histories;
  for (Launch& launch : launches) {
    for (PlannedStore& planned : launch.stores) {
      if (planned.store.is_check()) continue;
      History& history = histories[planned.store.buffer];
      if (history.stores.empty()) history.first_launch = &launch;
      history.stores.push_back(&planned);
    }
  }
  for (auto& [buffer, history] : histories) {
    const Plane first = plane_of(history.stores[0]->store.indices);
    std::set<Plane> planes;
    std::vector<PlannedStore*> covering;
    for (PlannedStore* planned : history.stores) {
      const Store& store = planned->store;
      const Plane plane = plane_of(store.indices);
      const bool fills = store.combine == Combine::Set ? is_assignment(program, store)
                                                       : fills_plane(program, store);
      if (!fills || !have_same_axes(plane, first)) break;
      if (planes.insert(plane).second) covering.push_back(planned);
    }
    if (plane_count(program.buffers[buffer], first) == static_cast<int64_t>(covering.size())) {
      for (PlannedStore* planned : covering) planned->write = Write::Assign;
    } else {
      history.first_launch->filled.push_back(buffer);
    }
  }
}

}  // namespace

Values roots_of(const Launch& launch) {
  Values roots;
  for (const PlannedStore& planned : launch.stores) {
    const Values own = planned.store.roots();
    roots.insert(roots.end(), own.begin(), own.end());
  }
  return roots;
}

bool is_uniform(Value value) {
  if (!value.free_variables().empty() || !needs_no_data(value)) return false;
  const Values nodes = topological({value});
  return std::none_of(nodes.begin(), nodes.end(), is_approximate);
}

bool has_uniform_bounds(Value variable) {
  return is_uniform(variable[0]) && is_uniform(variable[1]);
}

std::vector<Launch> plan_launches(const Program& program) {
  std::vector<Launch> launches;
  for (const std::vector<Store>& group : group_stores(program)) add_launches(group, launches);
  for (Launch& launch : launches) assign_loops(launch);
  choose_first_writes(program, launches);
  return launches;
}

}  // namespace torch_ops::cuda
