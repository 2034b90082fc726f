#include "cuda/passes.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/build.h"
#include "loops/access.h"
#include "loops/long_sums.h"

namespace torch_ops::cuda {
namespace {

Value& guard_of(Statement& leaf) {
  if (auto* write = leaf.as<Write>()) return write->guard;
  return leaf.as<Check>() != nullptr ? leaf.as<Check>()->failed : leaf.as<Accumulate>()->guard;
}

}  // namespace

Tree schedule(const Program& program, const Variant& variant, const Target& target,
              const Observer& observe) {
  const std::vector<Pass> passes = {
      {"square_triangles", square_triangles},
      {"group_stores", group_stores},
      {"separate_writers", separate_writers},
      {"fuse_steps", fuse_steps},
      {"assign_loops", assign_loops},
      {"widen_sums", widen_sums},
      {"fuse_rows", fuse_rows},
      {"initialize", initialize},
      {"pack", pack},
      {"keep_rows", keep_rows},
      {"jam", jam},
      {"place_buffers", place_buffers},
      {"sum_in_registers", sum_in_registers},
      {"skip_idle_points", skip_idle_points},
  };
  return torch_ops::schedule(program, variant, target, passes, observe);
}

void widen_sums(Tree& tree) {
  if (tree.variant.compute != TORCH_OPS_FLOAT32) return;
  edit_tasks(tree, [&tree](Statement& launch, std::vector<Nest>& nests) {
    if (runs_steps(launch)) return;
    const Nest& nest = nests[0];
    const Values writing = joined(launch.variables, reduces(nest) ? Values() : nest.loops());
    std::map<int64_t, Estimate> updates;
    for (const Write* write : nest.writes()) {
      if (write->mode != Write::Mode::Merge || tree.program.buffers[write->buffer].is_wide ||
          piling_loops(*write, writing).empty())
        continue;
      for (const Product& count : point_count(tree.program, writing)) {
        updates[write->buffer].push_back(count);
      }
    }
    for (const auto& [buffer, count] : updates) {
      launch.as<Tasks>()->shares.push_back({buffer, Combine::Add, count});
    }
  });
}

void skip_idle_points(Tree& tree) {
  Graph& graph = *tree.program.graph;
  for (Statement& launch : tree.body) {
    // All the threads of a row must reach its barriers.
    if (!launch.as<Tasks>() || launch.as<Tasks>()->longest_row > 0) continue;
    for (Statement& phase : launch.body) {
      Block* leaves = &phase.body;
      while (!leaves->front().body.empty()) leaves = &leaves->front().body;
      Value any = graph.boolean(false);
      for (Statement& leaf : *leaves) any = any | guard_of(leaf);
      if (any.is_constant(1)) continue;
      for (Statement& leaf : *leaves) {
        if (guard_of(leaf) == any) guard_of(leaf) = graph.boolean(true);
      }
      *leaves = {{If{any}, {}, std::move(*leaves)}};
    }
  }
}

bool has_uniform_bounds(Value variable) {
  return is_step_constant(variable[0]) && is_step_constant(variable[1]);
}

Values writing_variables(const Statement& leaf, const Values& domain) {
  const auto* write = leaf.as<Write>();
  if (write == nullptr || write->combine == Combine::Set) return domain;
  const Values used = those(domain, [&](Value v) { return any_uses(write->indices, v); });
  return std::all_of(used.begin(), used.end(), has_uniform_bounds) ? used : domain;
}

bool reduces(const Nest& nest) {
  return !nest.loops().empty() && writing_variables(nest.leaves[0], nest.loops()).empty();
}

}  // namespace torch_ops::cuda
