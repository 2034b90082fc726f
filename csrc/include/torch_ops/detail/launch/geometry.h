// How many threads and blocks a launch gets.
#pragma once

#include <algorithm>

#include <torch_ops/detail/cuda/parameters.h>

namespace torch_ops::detail::launch {

// The smallest b with 2^b >= n.
inline int bits_for(int64_t n) { return n <= 1 ? 0 : 64 - __builtin_clzll(n - 1); }

// A count times an extent, which is empty if negative. It saturates far above any memory.
inline int64_t extended(int64_t count, int64_t extent) {
  constexpr int64_t kMost = int64_t{1} << 59;
  int64_t product = 0;
  if (extent <= 0) return 0;
  return __builtin_mul_overflow(count, extent, &product) ? kMost : std::min(product, kMost);
}

inline cuda::Divisor divisor_of(int64_t extent) {
  const int64_t divisor = std::max<int64_t>(extent, 1);
  const int shift = bits_for(divisor);
  const __uint128_t excess = (uint64_t{1} << shift) - divisor;
  const auto fraction = static_cast<uint64_t>((excess << 64) / divisor);
  return {divisor, shift, static_cast<uint32_t>(fraction >> 32) + 1, fraction + 1};
}

// Keeps the teams and splits, for this many points.
inline void cover(cuda::Tiling& tiling, int64_t points) {
  const int teams_bits = cuda::kBlockBits - tiling.team_bits;
  tiling.points = points;
  tiling.groups = (points + (1 << teams_bits) - 1) >> teams_bits;
}

// For their reads to coalesce, neighbouring threads differ in their term or else in their point.
// Rows that are read again get large teams: the fewer are under way, the longer they stay cached.
inline cuda::Tiling tiling_for(int64_t points, int64_t terms, bool terms_are_adjacent,
                               bool rereads) {
  using cuda::kBlockBits, cuda::kWarpBits, std::max, std::min;
  constexpr int kFullGpuBits = 18;  // about the threads that the largest GPUs keep resident
  constexpr int kBusyGpuBits = 16;  // a block for each of their multiprocessors
  constexpr int kLeastShareBits = 3;
  constexpr int kLongShareBits = 5;
  const int point_bits = bits_for(points);
  const int term_bits = bits_for(terms);
  const int useful = term_bits - kLeastShareBits;
  const int wanted = rereads ? useful : min(kFullGpuBits - point_bits, useful);
  cuda::Tiling tiling{};
  if (terms_are_adjacent) {
    tiling.team_bits = min(max(wanted, min(term_bits, kWarpBits)), kBlockBits);
  } else {
    tiling.team_bits = min(max(wanted, 0), kBlockBits - min(point_bits, kWarpBits));
    tiling.team_low = kBlockBits - tiling.team_bits;
  }
  // Only long shares repay a second launch. Once there is one, short ones keep the GPU busy.
  int spare = min(kFullGpuBits - point_bits, term_bits - kLongShareBits);
  if (spare > tiling.team_bits) spare = max(spare, min(kBusyGpuBits - point_bits, useful));
  tiling.split_bits = max(spare - tiling.team_bits, 0);
  cover(tiling, points);
  return tiling;
}

}  // namespace torch_ops::detail::launch
