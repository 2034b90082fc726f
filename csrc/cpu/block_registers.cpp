#include <algorithm>

#include "cpu/plan.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops {
namespace {

// Independent sums enough to hide an addition's latency, that still fit in 16 registers.
constexpr int64_t kWantedSums = 8;
constexpr int64_t kMostSums = 10;
constexpr int64_t kLongestJam = 4;
// In simple instructions: a loop body beyond this has enough of its own to overlap.
constexpr int64_t kLightBody = 64;
constexpr int64_t kLongChain = 32;
constexpr int64_t kLargestBody = 400;

// The innermost loop's work.
struct Body {
  Values nodes;
  int64_t cost = 0;
  int64_t sums = 0;
  bool sums_across_lanes = false;
  bool gathers = false;

  explicit Body(const Nest& nest) {
    const Values loops = nest.loops();
    const Value innermost = loops.back();
    nodes = topological(body_of(nest.stores), [=](Value node) { return node.uses(innermost); });
    for (const Value node : nodes) {
      cost += own_cost(node);
      gathers |= node.type() == Type::Int && node.node().has_load && node.uses(nest.vector);
    }
    for (const Store& store : nest.stores) {
      if (indexed_depth(store, loops) == loops.size()) continue;
      ++sums;
      sums_across_lanes |= !any_uses(store.indices, nest.vector);
    }
  }
};

// How many accesses to memory the copies of the body would share if `row` were jammed.
int64_t shared_accesses(const Nest& nest, const Body& body, Value row) {
  const Values loops = nest.loops();
  if (bounds_use(loops, row) || std::any_of(body.nodes.begin(), body.nodes.end(), [](Value node) {
        return node.kind() == Kind::Reduce;
      })) {
    return 0;
  }
  int64_t shared = 0;
  for (const Store& store : nest.stores) {
    const bool is_in_memory = indexed_depth(store, loops) == loops.size();
    if (!contains(store.indices, row) && (!is_in_memory || any_uses(store.indices, row))) return 0;
    if (!contains(store.indices, row)) shared += 2;
  }
  return shared + std::count_if(body.nodes.begin(), body.nodes.end(), [&](Value node) {
           return node.kind() == Kind::Load && node.uses(nest.vector) && !node.uses(row);
         });
}

int64_t jam_factor(Value row, int64_t sums) {
  const std::optional<int64_t> extent = fixed_extent(row);
  for (int64_t factor = kMostSums / sums; extent && factor > 2; --factor) {
    if (*extent % factor == 0) return factor;
  }
  return std::min(kLongestJam, kWantedSums / sums);
}

void jam_best_row(Plan& plan, Region& region) {
  Nest& nest = region.nests[0];
  const Body body(nest);
  if (body.sums == 0 || body.cost > kLightBody) return;
  Value* best = nullptr;
  int64_t most = 1;
  for (Value& row : region.rows) {
    // A batch often has one element, and then every copy but one would be wasted.
    if (is_batch_variable(plan.program, plan.variant, row)) continue;
    const int64_t shared = shared_accesses(nest, body, row);
    if (shared >= most) std::tie(best, most) = std::pair(&row, shared);
  }
  if (best != nullptr && jam_factor(*best, body.sums) > 1) {
    jam(nest, *best, jam_factor(*best, body.sums));
  }
}

// A transposed read takes one element from each of many cache lines, and the next rows need their
// neighbours. By then the lines are often gone, as they share a few cache sets.
void jam_transposed_row(Region& region) {
  Nest& nest = region.nests[0];
  if (region.rows.empty() || !nest.inner.empty()) return;
  Value& row = region.rows.back();
  const Body body(nest);
  const bool is_transposed = std::any_of(body.nodes.begin(), body.nodes.end(), [&](Value node) {
    return node.kind() == Kind::Load && node.operands().back() == row;
  });
  const bool is_plain = std::all_of(nest.stores.begin(), nest.stores.end(), [&](const Store& s) {
    return !s.is_check() && contains(s.indices, row);
  });

  if (is_transposed && is_plain && body.sums == 0 && body.cost <= kLightBody / 2 &&
      !fixed_extent(row)) {
    jam(nest, row, kLongestJam);
  }
}

// A long chain of dependent operations leaves the core idle unless others run beside it.
int registers_for_chain(const Body& body) {
  std::unordered_map<Value, int64_t> chains;
  int64_t longest = 0;
  for (const Value node : body.nodes) {
    int64_t before = 0;
    for (const Value operand : node.operands()) before = std::max(before, chains[operand]);
    longest = std::max(longest, chains[node] = before + own_cost(node));
  }
  int registers = 1;
  while (registers < 4 && longest >= kLongChain * registers &&
         2 * body.cost * registers <= kLargestBody) {
    registers *= 2;
  }
  return registers;
}

int registers_for(const Region& region, const Nest& nest) {
  if (nest.is_ordered(nest.vector)) return 2;  // the width decides the order of the terms
  const Body body(nest);
  const bool is_short = fixed_extent(nest.vector).value_or(INT64_MAX) < 32;
  if (body.gathers || is_short) return 1;
  // Only a loop that stands alone is likely to be long enough for its tail not to matter.
  if (body.sums == 0) return region.rows.empty() ? registers_for_chain(body) : 1;
  if (body.cost > kLightBody) return 1;
  // A sum across lanes is often over a short row, where wider vectors are mostly masked.
  if (body.sums == 1 && !body.sums_across_lanes && body.cost < kLightBody / 4) return 4;
  return 2 * body.sums <= kMostSums ? 2 : 1;
}

}  // namespace

void block_registers(Plan& plan) {
  for (Region& region : plan.regions) {
    if (region.is_split && !region.is_tiled()) {
      jam_transposed_row(region);
      jam_best_row(plan, region);
    }
    for (Nest& nest : region.nests) {
      if (nest.vector) nest.registers = registers_for(region, nest);
    }
  }
}

}  // namespace torch_ops
