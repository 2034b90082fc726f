// x[i // 2] becomes x[q] at i = 2 q and again at i = 2 q + 1, so that vectors need no gather.
#include <algorithm>
#include <numeric>

#include "cpu/passes.h"
#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/lower.h"

namespace torch_ops::cpu {
namespace {

constexpr size_t kMostCopiedNodes = 4096;

void split_if_divided(const Program& program, Statement& tasks, Nest& nest, Value& loop) {
  if (nest.is_check() || !is_axis(loop) || bounds_use(nest.loops(), loop)) return;
  const Values nodes = nest.nodes([=](Value v) { return v.uses(loop); });
  int64_t factor = 1;
  for (const Value node : nodes) factor = std::lcm(factor, short_divisor(node, loop).value_or(1));
  if (factor > 1 && factor <= kLongestStep && nodes.size() * factor <= kMostCopiedNodes) {
    jam(program, tasks, nest, loop, factor);
  }
}

}  // namespace

void jam(const Program& program, Statement& tasks, Nest& nest, Value& loop, int64_t factor) {
  Graph& graph = loop.graph();
  const Value step = graph.integer(factor);
  const Value groups = apply(Prim::FloorDiv, {loop[1] + graph.integer(factor - 1), step});
  const Value group = graph.variable(graph.integer(0), groups);
  std::vector<Store> copies;
  std::map<int64_t, Write::Mode> modes;  // the writes of a phase to one buffer agree
  for (int64_t member = 0; member < factor; ++member) {
    const Value point = step * group + graph.integer(member);
    for (const Write* write : nest.writes()) {
      Store& copy = copies.emplace_back(substitute(*write, {{loop, point}}));
      copy.guard = copy.guard & in_range(point, loop[1]);
      modes[write->buffer] = write->mode;
    }
  }
  nest.leaves.clear();
  for (const Store& copy : summed_by_place(program, copies)) {
    Write write = as_write(copy);
    write.mode = modes[write.buffer];
    nest.leaves.push_back({write});
  }
  if (Value& tiled = tasks.as<Tasks>()->tiled; tiled == loop) tiled = group;
  loop = group;
}

void split_loops(Tree& tree) {
  edit_tasks(tree, [&tree](Statement& tasks, std::vector<Nest>& nests) {
    if ((tasks.as<Tasks>()->tiled && nests.size() > 1) || runs_steps(tasks)) return;
    for (Nest& nest : nests) {
      for (Value& vector : nest.lanes) {
        if (!nest.is_ordered(vector)) split_if_divided(tree.program, tasks, nest, vector);
      }
    }
    if (nests.size() > 1) return;
    for (Value& row : tasks.variables) split_if_divided(tree.program, tasks, nests[0], row);
  });
}

}  // namespace torch_ops::cpu
