// The part of a vector loop in which no index leaves its axis.
#pragma once

#include "../simd.h"

namespace torch_ops::detail::simd {

struct Interior {
  int64_t begin;
  int64_t end;

  // Keeps the points j at which 0 <= base + Slope * j < size.
  template <int64_t Slope>
  TORCH_OPS_INLINE void require(int64_t base, int64_t size) {
    // Beyond this the arithmetic below could wrap, and the edge code is right everywhere.
    constexpr int64_t kFar = int64_t{1} << 61;
    if constexpr (Slope == 0) {
      if (base < 0 || base >= size) end = begin;
    } else if (base < -kFar || base > kFar || size <= 0 || size > kFar) {
      end = begin;
    } else {
      constexpr int64_t kStep = Slope > 0 ? Slope : -Slope;
      const int64_t offset = Slope > 0 ? base : size - 1 - base;
      const int64_t first = ceil_div<kStep>(-offset);
      const int64_t last = ceil_div<kStep>(size - offset);
      if (first > begin) begin = first;
      if (last < end) end = last;
    }
  }

  TORCH_OPS_INLINE bool holds(int64_t j, int lanes) const {
    return j >= begin && j < end && end - j >= lanes;
  }

 private:
  template <int64_t Divisor>
  TORCH_OPS_INLINE static int64_t ceil_div(int64_t a) {
    return a / Divisor + (a % Divisor > 0 ? 1 : 0);
  }
};

}  // namespace torch_ops::detail::simd
