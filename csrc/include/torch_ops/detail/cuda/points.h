// Loop domains flattened to one 64-bit count, and the grid-stride loop over them.
#pragma once

#include <initializer_list>

#include <torch_ops/detail/cuda/values.h>

// Tests lower this, so that small tensors take several strides of the grid.
#ifndef TORCH_OPS_MOST_BLOCKS
#define TORCH_OPS_MOST_BLOCKS 65536
#endif

namespace torch_ops::detail::cuda {

inline constexpr int kWarpBits = 5;
inline constexpr int kBlockBits = 8;
inline constexpr int kBlock = 1 << kBlockBits;

// The smallest b with 2^b >= n.
inline int bits_for(int64_t n) { return n <= 1 ? 0 : 64 - __builtin_clzll(n - 1); }

// The product of extents, of which a negative one is empty. It saturates far above any memory.
template <class... Extents>
int64_t volume(Extents... extents) {
  constexpr int64_t most = int64_t{1} << 59;
  int64_t product = 1;
  for (const int64_t extent : {int64_t{1}, int64_t{extents}...}) {
    if (extent <= 0) return 0;
    product = extent > most / product ? most : product * extent;
  }
  return product;
}

// Divides by multiplying (Granlund and Montgomery), since a GPU has no integer division.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor) : divisor_(maximum(divisor, 1)), shift_(bits_for(divisor)) {
    const __uint128_t excess = (uint64_t{1} << shift_) - divisor_;
    magic_ = static_cast<uint64_t>((excess << 64) / divisor_) + 1;
  }

  // Divides `n`, which is not negative, and returns the remainder.
  TORCH_OPS_ANYWHERE int64_t take_from(int64_t& n) const {
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(n, magic_);
#else
    const auto high = static_cast<uint64_t>(static_cast<__uint128_t>(n) * magic_ >> 64);
#endif
    const int64_t whole = n;
    n = static_cast<int64_t>((high + n) >> shift_);
    return whole - n * divisor_;
  }

 private:
  int64_t divisor_ = 1;
  int shift_ = 0;
  uint64_t magic_ = 1;
};

// The points of a box, numbered with the last axis fastest.
template <int Rank>
class Box {
 public:
  static constexpr int kAxes = Rank > 0 ? Rank : 1;
  struct Point {
    int64_t along[kAxes];
  };

  template <class... Extents>
  explicit Box(Extents... extents) : count_(volume(extents...)), extents_{Divisor(extents)...} {}

  TORCH_OPS_ANYWHERE int64_t count() const { return count_; }

  TORCH_OPS_ANYWHERE Point operator[](int64_t number) const {
    Point point;
    for (int axis = kAxes - 1; axis > 0; --axis) {
      point.along[axis] = extents_[axis].take_from(number);
    }
    point.along[0] = number;
    return point;
  }

 private:
  int64_t count_;
  Divisor extents_[kAxes];
};

// How many blocks to launch for `tiles` block-sized pieces of work.
inline unsigned blocks_for(int64_t tiles) { return minimum(tiles, TORCH_OPS_MOST_BLOCKS); }

template <int Unroll>
unsigned blocks_for_points(int64_t count) {
  return blocks_for((count + kBlock * Unroll - 1) / (kBlock * Unroll));
}

// Neighbouring threads take neighbouring points. Each takes `Unroll` points with no test between
// them, which lets a cheap body have that many loads in flight.
template <int Unroll, class Body>
TORCH_OPS_DEVICE void for_each_point(int64_t count, Body body) {
  constexpr int64_t tile = kBlock * Unroll;
  for (int64_t n = blockIdx.x * tile + threadIdx.x; n < count; n += gridDim.x * tile) {
    if (Unroll == 1 || n + (tile - kBlock) < count) {
#pragma unroll
      for (int step = 0; step < Unroll; ++step) body(n + step * kBlock);
    } else if constexpr (Unroll > 1) {
#pragma unroll 1
      for (int64_t last = n; last < count; last += kBlock) body(last);
    }
  }
}

// How many steps lead from `begin` up to `end`.
TORCH_OPS_ANYWHERE int64_t steps(int64_t begin, int64_t end) {
  const int64_t difference = integers::minus(end, begin);
  return end <= begin ? 0 : difference < 0 ? INT64_MAX : difference;
}

}  // namespace torch_ops::detail::cuda
