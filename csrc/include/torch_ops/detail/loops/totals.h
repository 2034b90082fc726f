// The edges of a sum over steps, whose totals are float64.
#pragma once

#include "../simd.h"

namespace torch_ops::detail::simd {

template <class L, int... R>
TORCH_OPS_INLINE void add_wide(double* totals, const Pack<float, L, R...>& x, const Mask<L>& mask) {
  if (all(mask)) return add_wide(totals, x);
  const Spilled<float, L::count> terms(x);
  for (uint64_t lanes = lane_bits(mask); lanes != 0; lanes &= lanes - 1) {
    const int k = __builtin_ctzll(lanes);
    totals[k] += terms.at[k];
  }
}

}  // namespace torch_ops::detail::simd
