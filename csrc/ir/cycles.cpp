#include "ir/cycles.h"

#include <algorithm>

namespace torch_ops {

// Tarjan's algorithm, with a stack of its own.
std::vector<std::vector<size_t>> components(const Edges& edges) {
  constexpr size_t kUnseen = 0;
  constexpr size_t kPlaced = SIZE_MAX;
  std::vector<std::vector<size_t>> found;
  std::vector<size_t> lowest(edges.size(), kUnseen);  // the lowest height in `open` that it reaches
  std::vector<size_t> open;
  struct Visit {
    size_t node;
    size_t height;
    std::set<size_t>::const_iterator next;
  };
  std::vector<Visit> path;
  const auto enter = [&](size_t node) {
    open.push_back(node);
    path.push_back({node, lowest[node] = open.size(), edges[node].begin()});
  };
  for (size_t root = 0; root < edges.size(); ++root) {
    if (lowest[root] == kUnseen) enter(root);
    while (!path.empty()) {
      auto& [node, height, next] = path.back();
      if (next == edges[node].end()) {
        if (lowest[node] == height) {
          found.emplace_back(open.begin() + static_cast<ptrdiff_t>(height) - 1, open.end());
          std::sort(found.back().begin(), found.back().end());
          for (const size_t member : found.back()) lowest[member] = kPlaced;
          open.resize(height - 1);
        }
        path.pop_back();
      } else if (lowest[*next] == kUnseen) {
        enter(*next);
      } else {
        lowest[node] = std::min(lowest[node], lowest[*next++]);
      }
    }
  }
  return found;
}

bool is_cycle(const std::vector<size_t>& component, const Edges& edges) {
  return component.size() > 1 || edges[component[0]].count(component[0]) != 0;
}

std::vector<std::vector<int64_t>> buffer_cycles(const Program& program) {
  if (!program.has_recurrence()) return {};
  Edges sources(program.buffers.size());
  for (const Store& store : program.stores) {
    if (store.is_check()) continue;
    for (const Value load : loads_of(store)) sources[store.buffer].insert(load.integer());
  }
  std::vector<std::vector<int64_t>> cycles;
  for (const std::vector<size_t>& component : components(sources)) {
    if (is_cycle(component, sources)) cycles.emplace_back(component.begin(), component.end());
  }
  return cycles;
}

std::set<int64_t> cyclic_buffers(const Program& program) {
  std::set<int64_t> buffers;
  for (const std::vector<int64_t>& cycle : buffer_cycles(program)) {
    buffers.insert(cycle.begin(), cycle.end());
  }
  return buffers;
}

}  // namespace torch_ops
