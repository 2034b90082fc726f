// The circles of dependence that recurrences and scans make.
#pragma once

#include <set>
#include <vector>

#include "ir/program.h"

namespace torch_ops {

using Edges = std::vector<std::set<size_t>>;  // from each node to those that it depends on

// The groups of nodes that all reach each other. Each comes after those that it depends on.
std::vector<std::vector<size_t>> components(const Edges& edges);
bool is_cycle(const std::vector<size_t>& component, const Edges& edges);

// The groups of buffers that are computed from each other's elements, and all their buffers.
std::vector<std::vector<int64_t>> buffer_cycles(const Program& program);
std::set<int64_t> cyclic_buffers(const Program& program);

}  // namespace torch_ops
