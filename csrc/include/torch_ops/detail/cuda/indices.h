// A kernel is built with 32-bit indices, and with 64-bit ones if a launch ever needs them. Only
// integers that the compiler has bounded by the sizes are ever 32 bits wide.
#pragma once

#include <torch_ops/detail/cuda/math.h>

namespace torch_ops::detail::cuda {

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

// wrap_index(index + shift, size) with no division, where both terms lie in [0, size).
template <class Index>
TORCH_OPS_ANYWHERE Index wrap_shifted(Index index, Index shift, Index size) {
  using Unsigned = std::make_unsigned_t<Index>;
  const Unsigned sum = static_cast<Unsigned>(index) + static_cast<Unsigned>(shift);
  const Unsigned wrapped = sum - static_cast<Unsigned>(size);
  return static_cast<Index>(wrapped < sum ? wrapped : sum);
}

// The same for reflect_index, whose values repeat after `period`.
template <class Index>
TORCH_OPS_ANYWHERE Index reflect_shifted(Index index, Index shift, Index period) {
  const Index phase = wrap_shifted(index, shift, period);
  return minimum(phase, period - phase);
}

// How many steps lead from `begin` up to `end`.
TORCH_OPS_ANYWHERE int32_t steps(int32_t begin, int32_t end) { return maximum(end - begin, 0); }

TORCH_OPS_ANYWHERE int64_t steps(int64_t begin, int64_t end) {
  const int64_t difference = integers::minus(end, begin);
  return end <= begin ? 0 : difference < 0 ? INT64_MAX : difference;
}

}  // namespace torch_ops::detail::cuda
