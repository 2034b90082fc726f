// Each kernel exists with 32-bit and with 64-bit indices, and the host picks one for each launch.
// Only integers that the compiler has bounded by the sizes are ever 32 bits wide.
#pragma once

#include <initializer_list>

#include <torch_ops/detail/cuda/values.h>

// Tests set this to 0, so that small tensors take the 64-bit kernels.
#ifndef TORCH_OPS_NARROW_BOUND
#define TORCH_OPS_NARROW_BOUND (1 << 30)
#endif

namespace torch_ops::detail::cuda {

inline int64_t largest(const int64_t* sizes, size_t count) {
  int64_t found = 0;
  for (size_t k = 0; k < count; ++k) found = maximum(found, sizes[k]);
  return found;
}

// The kernel's narrow integers are below `scale` times the largest size, and `counts` are those of
// its points, terms and elements.
inline bool is_narrow(int64_t scale, int64_t largest_size, std::initializer_list<int64_t> counts) {
  return largest_size < TORCH_OPS_NARROW_BOUND / scale &&
         largest(counts.begin(), counts.size()) < TORCH_OPS_NARROW_BOUND;
}

// The functions of detail/integers.h for operands below 2^30 in magnitude, which cannot overflow.

TORCH_OPS_ANYWHERE int32_t minimum(int32_t a, int32_t b) { return a < b ? a : b; }
TORCH_OPS_ANYWHERE int32_t maximum(int32_t a, int32_t b) { return a > b ? a : b; }

TORCH_OPS_ANYWHERE int32_t floor_div(int32_t a, int32_t b) {
  return b == 0 ? 0 : a / b - int32_t{a % b != 0 && (a ^ b) < 0};
}

TORCH_OPS_ANYWHERE int32_t floor_mod(int32_t a, int32_t b) {
  return b == 0 ? 0 : a - floor_div(a, b) * b;
}

TORCH_OPS_ANYWHERE bool in_range(int32_t index, int32_t size) {
  return static_cast<uint32_t>(index) < static_cast<uint32_t>(maximum(size, 0));
}

TORCH_OPS_ANYWHERE int32_t clamp_index(int32_t index, int32_t size) {
  return maximum(minimum(index, size - 1), 0);
}

TORCH_OPS_ANYWHERE int32_t wrap_index(int32_t index, int32_t size) {
  const int32_t near = index < 0 ? index + size : index < size ? index : index - size;
  if (__builtin_expect(in_range(near, size), 1)) return near;
  return size > 0 ? floor_mod(index, size) : 0;
}

TORCH_OPS_ANYWHERE int32_t reflect_index(int32_t index, int32_t size) {
  if (size <= 1) return 0;
  const int32_t period = 2 * (size - 1);
  int32_t phase = maximum(index, -index);
  if (__builtin_expect(phase > period, 0)) phase %= period;
  return minimum(phase, period - phase);
}

// How many steps lead from `begin` up to `end`.
TORCH_OPS_ANYWHERE int32_t steps(int32_t begin, int32_t end) { return maximum(end - begin, 0); }

TORCH_OPS_ANYWHERE int64_t steps(int64_t begin, int64_t end) {
  const int64_t difference = integers::minus(end, begin);
  return end <= begin ? 0 : difference < 0 ? INT64_MAX : difference;
}

}  // namespace torch_ops::detail::cuda
