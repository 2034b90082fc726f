// A program as one rank runs it on its shards. Wherever a stage is read across ranks or a total
// must be merged, the program is cut: each *segment* is a formula of its own, and the host
// communicates between them. The halos are inputs, so the derivative gives their gradients.
#pragma once

#include "shard/division.h"

namespace torch_ops::shard {

// An extent that is divided along a direction. A rank has `length` of it, from `origin` on. These
// and the widths of halos are sizes, numbered after the program's own.
struct Partition {
  int direction;
  Value extent;
  int64_t length, origin;
};

// The loop over a partition reads from `lowest` to `highest` beyond itself.
struct Need {
  size_t partition;
  Value lowest, highest;
  bool wraps, mirrors;
};

struct DividedAxis {
  size_t axis;
  size_t partition;
  int64_t low_width, high_width;
  std::vector<Need> needs = {};  // empty if no read leaves the shard
};

// A buffer's shard, or one of the halos around that.
struct Piece {
  int64_t buffer;
  std::vector<int> sides;  // -1, 0 or 1 for each divided axis

  bool operator<(const Piece& other) const {
    return std::tie(buffer, sides) < std::tie(other.buffer, other.sides);
  }
};

struct Segment {
  // Its inputs are the pieces, and then empty tensors that only give it sizes. After a total that
  // `counts_ties`, it has one more output: how many terms equal the extreme.
  Program program;
  std::vector<Piece> inputs;
  std::vector<int64_t> outputs;
  // For each of its sizes, the size or the extent of the whole program that it stands for.
  Values sizes;
  // The axes of each input and output, as a shape string has them.
  std::vector<std::vector<std::string>> shapes;
};

struct Segments {
  Division division;
  std::vector<Partition> partitions = {};
  std::map<int64_t, std::vector<DividedAxis>> axes = {};  // by buffer
  int64_t size_count = 0;
  std::vector<Segment> segments = {};  // the last has the outputs and the checks
};

inline bool counts_ties(const Total& total) {
  return total.combine != Combine::Add && total.has_gradient;
}

// `inputs` is as for a Division. Throws Refusal.
Segments cut_into_segments(const Program& program, const std::vector<std::vector<int>>& inputs);

}  // namespace torch_ops::shard
