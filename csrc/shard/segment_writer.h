// Rewrites a part of a program for one rank.
#pragma once

#include "shard/segments.h"

namespace torch_ops::shard {

// The position of the loop's partition among them.
size_t partition_of(const Segments& whole, int direction, Value extent);

// The segment that computes `outputs`, and takes the `given` buffers as inputs.
Segment write_segment(const Segments& whole, const std::set<int64_t>& given,
                      const std::vector<int64_t>& outputs, bool has_checks);

}  // namespace torch_ops::shard
