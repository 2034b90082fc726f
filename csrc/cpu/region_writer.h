// Writes one region as C++: its tasks, the buffers that they share, and its nests.
#pragma once

#include "cpu/plan.h"
#include "cpu/value_writer.h"

namespace torch_ops {

// A block of statements, which returns from the kernel if a check fails or memory runs out.
// Every buffer but the region's scratch must be declared already.
std::string write_region(const Plan& plan, const Region& region, Identifiers& identifiers);

// An expression for the number of elements of a buffer.
std::string element_count(const Buffer& buffer, const Identifiers& identifiers);

// Code that fills a whole buffer with the identity of `combine`.
std::string write_clear(const Program& program, int64_t buffer, Combine combine,
                        const Identifiers& identifiers);

}  // namespace torch_ops
