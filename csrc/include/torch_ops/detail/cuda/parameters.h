// The structures that the host fills in, and a kernel takes by value.
#pragma once

#include <stdint.h>

#include <torch_ops/detail/macros.h>

namespace torch_ops::detail::cuda {

inline constexpr int kWarpBits = 5;
inline constexpr int kWarp = 1 << kWarpBits;
inline constexpr int kBlockBits = 8;
inline constexpr int kBlock = 1 << kBlockBits;

// Lets a kernel divide by multiplying (Granlund and Montgomery): a GPU has no integer division.
struct Divisor {
  int64_t divisor;
  int32_t shift;
  uint32_t narrow_magic;
  uint64_t magic;
};

// The points of a loop nest, numbered with the last axis fastest.
template <int Rank>
struct Box {
  static constexpr int kAxes = Rank > 0 ? Rank : 1;
  int64_t count;
  Divisor extents[kAxes];
};

// How a launch shares out points and terms, and which phases it runs. See tiles.h.
struct Tiling {
  int64_t points;
  int64_t groups;  // of the points that share a block
  int team_bits;   // a team has 2^team_bits threads
  int team_low;    // the lowest bit of a thread's number that tells team mates apart
  int split_bits;
  int first_phase;
  int last_phase;
  bool is_merging;  // the second launch
  int64_t* partials;

  TORCH_OPS_ANYWHERE int active_split_bits() const { return is_merging ? 0 : split_bits; }
  TORCH_OPS_ANYWHERE int64_t tiles() const { return groups << active_split_bits(); }
};

}  // namespace torch_ops::detail::cuda
