// Loop domains flattened to one count, and the grid-stride loop over them.
#pragma once

#include <torch_ops/detail/cuda/indices.h>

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
  explicit Divisor(int64_t divisor)
      : divisor_(integers::maximum(divisor, 1)), shift_(bits_for(divisor)) {
    const __uint128_t excess = (uint64_t{1} << shift_) - divisor_;
    const auto fraction = static_cast<uint64_t>((excess << 64) / divisor_);
    magic_ = fraction + 1;
    narrow_magic_ = static_cast<uint32_t>(fraction >> 32) + 1;
  }

  // Divides `n`, which is not negative, and returns the remainder. The divisor must fit an Index.
  template <class Index>
  TORCH_OPS_ANYWHERE Index take_from(Index& n) const {
    using Unsigned = std::make_unsigned_t<Index>;
    const auto whole = static_cast<Unsigned>(n);
    n = static_cast<Index>((high_product(whole) + whole) >> shift_);
    return static_cast<Index>(whole) - n * static_cast<Index>(divisor_);
  }

 private:
  TORCH_OPS_ANYWHERE uint32_t high_product(uint32_t n) const {
    return static_cast<uint32_t>(uint64_t{n} * narrow_magic_ >> 32);
  }

  TORCH_OPS_ANYWHERE uint64_t high_product(uint64_t n) const {
#ifdef __CUDA_ARCH__
    return __umul64hi(n, magic_);
#else
    return static_cast<uint64_t>(static_cast<__uint128_t>(n) * magic_ >> 64);
#endif
  }

  int64_t divisor_ = 1;
  int shift_ = 0;
  uint32_t narrow_magic_ = 1;
  uint64_t magic_ = 1;
};

// The points of a box, numbered with the last axis fastest.
template <int Rank>
class Box {
 public:
  static constexpr int kAxes = Rank > 0 ? Rank : 1;
  template <class Index>
  struct Point {
    Index along[kAxes];
  };

  template <class... Extents>
  explicit Box(Extents... extents) : count_(volume(extents...)), extents_{Divisor(extents)...} {}

  TORCH_OPS_ANYWHERE int64_t count() const { return count_; }

  template <class Index>
  TORCH_OPS_ANYWHERE Point<Index> operator[](Index number) const {
    Point<Index> point;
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
inline unsigned blocks_for(int64_t tiles) {
  return integers::minimum(tiles, TORCH_OPS_MOST_BLOCKS);
}

inline unsigned blocks_for_points(int64_t count) {
  return blocks_for((count + kBlock - 1) / kBlock);
}

// Neighbouring threads take neighbouring points.
template <class Index, class Body>
TORCH_OPS_DEVICE void for_each_point(Index count, Body body) {
  const auto stride = static_cast<Index>(gridDim.x * kBlock);
#pragma unroll 1
  for (auto n = static_cast<Index>(blockIdx.x * kBlock + threadIdx.x); n < count; n += stride)
    body(n);
}

}  // namespace torch_ops::detail::cuda
