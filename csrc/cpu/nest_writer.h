// Writes one nest's loops as C++.
#pragma once

#include "cpu/plan.h"
#include "cpu/value_writer.h"

namespace torch_ops {

// The code of `nest` for one task, inside a function that returns if a check fails. The rows are
// in variables called `row_names`, and a split vector loop runs over [block_begin, block_end).
std::string write_nest(const Program& program, const Region& region, Nest nest,
                       const std::vector<std::string>& row_names, Identifiers& identifiers);

// Whether the nest only has work to do where some index is out of range.
bool is_only_at_edges(const Region& region, const Nest& nest);

}  // namespace torch_ops
