#include "loops/steps/channels.h"

#include <utility>

#include "ir/affine.h"
#include "ir/scopes.h"
#include "loops/access.h"
#include "loops/footprint.h"

namespace torch_ops {
namespace {

// An axis of fixed length up to this is too short to be worth threads of its own.
constexpr int64_t kLongestSerialAxis = 64;

struct Access {
  size_t nest;
  int64_t memory;
  Values indices;
};

// What one step or nest may get from another.
std::set<int64_t> passed_on(const Program& program, const std::vector<Nest>& nests, int64_t scope) {
  std::set<int64_t> loaded;
  for (const Nest& nest : nests) {
    for (const Value load : loads_in({nest.phase()}))
      loaded.insert(memory_of(program, load.integer()));
  }
  std::set<int64_t> found;
  for (const Nest& nest : nests) {
    for (const Write* write : nest.writes()) {
      const int64_t memory = memory_of(program, write->buffer);
      const bool is_renewed = !encloses(program, program.buffers[write->buffer].scope, scope);
      if (is_renewed || loaded.count(memory) != 0) found.insert(memory);
    }
  }
  return found;
}

// Each nest's variable along the axes that `start`, a variable of nest `first`, leads to. Empty
// unless every access has it, as it is.
Values follow(const std::vector<Nest>& nests, const std::vector<Access>& accesses, size_t first,
              Value start) {
  Values variables(nests.size());
  variables[first] = start;
  std::map<int64_t, size_t> axes;
  for (bool has_news = true; std::exchange(has_news, false);) {
    for (const auto& [nest, memory, indices] : accesses) {
      Value& variable = variables[nest];
      if (axes.count(memory) != 0) {
        if (!variable) std::tie(variable, has_news) = std::pair(indices[axes[memory]], true);
        if (variable != indices[axes[memory]]) return {};
      } else if (variable) {
        const auto place = std::find(indices.begin(), indices.end(), variable);
        if (place == indices.end()) return {};
        axes[memory] = place - indices.begin();
        has_news = true;
      }
    }
  }
  for (size_t k = 0; k < nests.size(); ++k) {
    const Value variable = variables[k];
    const Values loops = nests[k].loops();
    if (!contains(loops, variable) || !is_axis(variable) || variable[1] != start[1] ||
        bounds_use(loops, variable) || nests[k].is_ordered(variable)) {
      return {};
    }
  }
  return variables;
}

Channels find_channels(const Program& program, std::vector<Nest> nests, int64_t scope) {
  Channels channels;
  channels.passed_on = passed_on(program, nests, scope);
  std::vector<Access> accesses;
  size_t largest = 0;
  for (size_t k = 0; k < nests.size(); ++k) {
    if (nests[k].loops().size() > nests[largest].loops().size()) largest = k;
    for (const auto& [buffer, footprint] : footprints_of({nests[k]})) {
      const int64_t memory = memory_of(program, buffer);
      if (channels.passed_on.count(memory) == 0) continue;
      for (const Values& indices : footprint.indices) accesses.push_back({k, memory, indices});
    }
  }
  std::vector<ValueMap> names(nests.size());
  for (const Value start : in_loop_order(nests[largest].loops())) {
    const Values own = follow(nests, accesses, largest, start);
    bool is_new = !own.empty();
    for (size_t k = 0; k < own.size(); ++k) is_new &= names[k].count(own[k]) == 0;
    if (!is_new) continue;
    channels.variables.push_back(program.graph->variable(start[0], start[1]));
    for (size_t k = 0; k < own.size(); ++k) names[k][own[k]] = channels.variables.back();
  }
  for (size_t k = 0; k < nests.size(); ++k) {
    Block renamed = {nests[k].phase()};
    substitute(renamed, names[k]);
    const Nest& nest = channels.nests.emplace_back(renamed[0]);
    for (const Write* write : nest.writes()) {
      if (channels.passed_on.count(memory_of(program, write->buffer)) == 0) continue;
      const Values cell = those(write->indices, [](Value index) {
        return !index.node().has_step || index.kind() == Kind::Variable;
      });
      const Values others = those(nest.loops(), [&](Value loop) {
        return !contains(channels.variables, loop) && any_uses(cell, loop) &&
               fixed_extent(loop).value_or(INT64_MAX) > kLongestSerialAxis;
      });
      channels.other_axes = std::max(channels.other_axes, others.size());
    }
  }
  return channels;
}

}  // namespace

void join_steps(Tree& tree, const std::function<std::optional<Statement>(Channels)>& join) {
  const Program& program = tree.program;
  Block joined;
  auto next = tree.body.begin();
  const auto keep = [&](const Statement& statement) {
    joined.push_back(statement);
    ++next;
  };
  follow_scopes(
      program, kTop, tree.body.begin(), tree.body.end(), keep, [&](int64_t loop, const auto& body) {
        const auto end = std::find_if_not(next, tree.body.end(), [&](const Statement& phase) {
          return encloses(program, loop, phase.scope);
        });
        const auto is_product = [](const Statement& own) { return own.as<MatrixProduct>(); };
        if (std::any_of(next, end, is_product)) return body();
        const int64_t scope = program.loops[loop].parent;
        std::optional<Statement> tasks = join(find_channels(program, nests_in({next, end}), scope));
        if (!tasks) return body();
        tasks->scope = scope;
        joined.push_back(*std::move(tasks));
        next = end;
      });
  tree.body = std::move(joined);
}

}  // namespace torch_ops
