// The integer functions of formulas, on both devices. All are total, because they also run where a
// guard is false: nothing traps, and overflow wraps even where the compiler has no -fwrapv.
#pragma once

#include <stdint.h>

#include <type_traits>

#include <torch_ops/detail/macros.h>

#define TORCH_OPS_SCALAR TORCH_OPS_HOST_DEVICE inline __attribute__((always_inline))
#ifdef __CUDACC__
#define TORCH_OPS_RARE TORCH_OPS_HOST_DEVICE inline
#else
#define TORCH_OPS_RARE __attribute__((noinline, cold)) inline
#endif

namespace torch_ops::detail::integers {

TORCH_OPS_SCALAR int64_t plus(uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }
TORCH_OPS_SCALAR int64_t minus(uint64_t a, uint64_t b) { return static_cast<int64_t>(a - b); }
TORCH_OPS_SCALAR int64_t times(uint64_t a, uint64_t b) { return static_cast<int64_t>(a * b); }

TORCH_OPS_SCALAR int64_t abs(int64_t x) { return x < 0 ? minus(0, x) : x; }
TORCH_OPS_SCALAR int64_t sign(int64_t x) { return int64_t{x > 0} - int64_t{x < 0}; }
TORCH_OPS_SCALAR int64_t minimum(int64_t a, int64_t b) { return a < b ? a : b; }
TORCH_OPS_SCALAR int64_t maximum(int64_t a, int64_t b) { return a > b ? a : b; }
TORCH_OPS_SCALAR int64_t fma(int64_t a, int64_t b, int64_t c) { return plus(times(a, b), c); }

TORCH_OPS_SCALAR int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return times(a, b);
#ifndef __CUDACC__
  if (__builtin_constant_p(b) && b > 0 && (b & (b - 1)) == 0) return a >> __builtin_ctzll(b);
#endif
  return a / b - int64_t{a % b != 0 && (a ^ b) < 0};
}

TORCH_OPS_SCALAR int64_t floor_mod(int64_t a, int64_t b) {
  return b == 0 ? 0 : minus(a, times(floor_div(a, b), b));
}

TORCH_OPS_HOST_DEVICE inline int64_t pow(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1, base = times(base, base)) {
    if ((bits & 1) != 0) result = times(result, base);
  }
  return result;
}

// The hash of SplitMix64, for one unsigned integer or a vector of them.
template <class Bits>
TORCH_OPS_SCALAR Bits mixed(Bits z) {
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

TORCH_OPS_SCALAR int64_t mix(int64_t x) { return static_cast<int64_t>(mixed<uint64_t>(x)); }
TORCH_OPS_SCALAR int64_t top_bits(int64_t x) {
  return static_cast<int64_t>(static_cast<uint64_t>(x) >> 40);
}

TORCH_OPS_SCALAR bool in_range(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(maximum(size, 0));
}

TORCH_OPS_SCALAR int64_t clamp_index(int64_t index, int64_t size) {
  return maximum(minimum(index, maximum(size, 1) - 1), 0);
}

TORCH_OPS_RARE int64_t wrap_far(int64_t index, int64_t size) {
  return size > 0 ? floor_mod(index, size) : 0;
}

TORCH_OPS_SCALAR int64_t wrap_index(int64_t index, int64_t size) {
  const int64_t near = index < 0 ? plus(index, size) : index < size ? index : minus(index, size);
  return __builtin_expect(in_range(near, size), 1) ? near : wrap_far(index, size);
}

TORCH_OPS_RARE int64_t reflect_far(int64_t index, int64_t size) {
  if (size <= 1) return 0;
  // Unsigned, so that neither the period nor the distance overflows.
  const uint64_t last = size - 1;
  const uint64_t phase = static_cast<uint64_t>(abs(index)) % (2 * last);
  return static_cast<int64_t>(phase <= last ? phase : 2 * last - phase);
}

// The edge cell is not repeated, as in PyTorch's "reflect" padding.
TORCH_OPS_SCALAR int64_t reflect_index(int64_t index, int64_t size) {
  const int64_t last = minus(size, 1);
  const int64_t near = minus(last, abs(minus(last, abs(index))));
  return __builtin_expect(in_range(near, size), 1) ? near : reflect_far(index, size);
}

template <class T, class From, std::enable_if_t<std::is_arithmetic_v<From>, int> = 0>
TORCH_OPS_SCALAR T to_real(From x) {
  return static_cast<T>(x);
}

// Truncates. NaN and whatever is out of range give INT64_MIN.
template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
TORCH_OPS_SCALAR int64_t to_int(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x > T{-0x1p63} && x < T{0x1p63} ? static_cast<int64_t>(x) : INT64_MIN;
  } else {
    return x;
  }
}

}  // namespace torch_ops::detail::integers

#undef TORCH_OPS_SCALAR
#undef TORCH_OPS_RARE

// Brings the functions into a namespace that adds overloads of its own.
#define TORCH_OPS_USING_INTEGERS                                                               \
  using integers::abs, integers::sign, integers::minimum, integers::maximum, integers::fma,    \
      integers::floor_div, integers::floor_mod, integers::pow, integers::in_range,             \
      integers::clamp_index, integers::wrap_index, integers::reflect_index, integers::to_real, \
      integers::to_int, integers::mix, integers::top_bits
