#include <algorithm>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "loops/access.h"

namespace torch_ops::cpu {
namespace {

constexpr int64_t kLongestJam = 4;
// In simple instructions: a loop body beyond this has enough of its own to overlap.
constexpr int64_t kLightBody = 64;
constexpr int64_t kLongChain = 32;
constexpr int64_t kLargestBody = 400;

// Half of the registers hide an addition's latency, and two more sums still leave room for loads.
int64_t wanted_sums(const Target& target) { return target.registers / 2; }
int64_t most_sums(const Target& target) { return wanted_sums(target) + 2; }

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
    nodes = nest.nodes([=](Value node) { return node.uses(innermost); });
    for (const Value node : nodes) {
      cost += own_cost(node);
      gathers |= node.type() == Type::Int && node.node().has_load && node.uses(nest.vector());
    }
    for (const Write* write : nest.writes()) {
      if (indexed_depth(*write, loops) == loops.size()) continue;
      ++sums;
      sums_across_lanes |= !any_uses(write->indices, nest.vector());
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
  for (const Write* write : nest.writes()) {
    if (contains(write->indices, row)) continue;
    if (indexed_depth(*write, loops) < loops.size() || any_uses(write->indices, row)) return 0;
    shared += 2;
  }
  return shared + std::count_if(body.nodes.begin(), body.nodes.end(), [&](Value node) {
           return node.kind() == Kind::Load && node.uses(nest.vector()) && !node.uses(row);
         });
}

int64_t jam_factor(const Target& target, Value row, int64_t sums) {
  const std::optional<int64_t> extent = fixed_extent(row);
  for (int64_t factor = most_sums(target) / sums; extent && factor > 2; --factor) {
    if (*extent % factor == 0) return factor;
  }
  return std::min(kLongestJam, wanted_sums(target) / sums);
}

void jam_best_row(const Tree& tree, Statement& tasks, Nest& nest) {
  const Body body(nest);
  if (body.sums == 0 || body.cost > kLightBody) return;
  Value* best = nullptr;
  int64_t most = 1;
  for (Value& row : tasks.variables) {
    // A batch often has one element, and then every copy but one would be wasted.
    if (is_batch_variable(tree.program, tree.variant, row)) continue;
    const int64_t shared = shared_accesses(nest, body, row);
    if (shared >= most) std::tie(best, most) = std::pair(&row, shared);
  }
  const int64_t factor = best == nullptr ? 1 : jam_factor(tree.target, *best, body.sums);
  if (factor > 1) jam(tree.program, tasks, nest, *best, factor);
}

// A transposed read takes one element from each of many cache lines, and the next rows need their
// neighbours. By then the lines are often gone, as they share a few cache sets.
void jam_transposed_row(const Tree& tree, Statement& tasks, Nest& nest) {
  if (tasks.variables.empty() || !nest.inner.empty() || nest.is_check()) return;
  Value& row = tasks.variables.back();
  const Body body(nest);
  const bool is_transposed = std::any_of(body.nodes.begin(), body.nodes.end(), [&](Value node) {
    return node.kind() == Kind::Load && node.operands().back() == row;
  });
  const std::vector<const Write*> writes = nest.writes();
  const bool is_plain = std::all_of(writes.begin(), writes.end(), [&](const Write* write) {
    return contains(write->indices, row);
  });

  if (is_transposed && is_plain && body.sums == 0 && body.cost <= kLightBody / 2 &&
      !fixed_extent(row)) {
    jam(tree.program, tasks, nest, row, kLongestJam);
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

int registers_for(const Target& target, const Values& rows, const Nest& nest) {
  if (nest.is_ordered(nest.vector())) return 2;  // the width decides the order of the terms
  const Body body(nest);
  const bool is_short = fixed_extent(nest.vector()).value_or(INT64_MAX) < 4 * target.lanes;
  if (body.gathers || is_short) return 1;
  // Only a loop that stands alone is likely to be long enough for its tail not to matter.
  if (body.sums == 0) return rows.empty() ? registers_for_chain(body) : 1;
  if (body.cost > kLightBody) return 1;
  // A sum across lanes is often over a short row, where wider vectors are mostly masked.
  if (body.sums == 1 && !body.sums_across_lanes && body.cost < kLightBody / 4) return 4;
  return 2 * body.sums <= most_sums(target) ? 2 : 1;
}

}  // namespace

void block_registers(Tree& tree) {
  edit_tasks(tree, [&tree](Statement& tasks, std::vector<Nest>& nests) {
    if (tasks.as<Tasks>()->tiled && nests.size() == 1 && !runs_steps(tasks)) {
      jam_transposed_row(tree, tasks, nests[0]);
      jam_best_row(tree, tasks, nests[0]);
    }
    for (Nest& nest : nests) {
      if (nest.vector()) nest.registers = registers_for(tree.target, tasks.variables, nest);
    }
  });
}

}  // namespace torch_ops::cpu
