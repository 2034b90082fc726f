// The primitives of formulas and the accesses to memory, one element at a time. The host has them
// too, for what does not vary within a launch.
#pragma once

#include <math.h>
#include <stdint.h>

#include <type_traits>

#include <torch_ops/detail/integers.h>
#include <torch_ops/detail/rounding.h>
#include <torch_ops/half.h>

#define TORCH_OPS_ANYWHERE __host__ __device__ __forceinline__
#define TORCH_OPS_DEVICE __device__ __forceinline__

namespace torch_ops::detail::cuda {

TORCH_OPS_USING_INTEGERS;
using integers::times;
using rounding::to_float32, rounding::to_float16, rounding::to_bfloat16;

template <class T>
using IfReal = std::enable_if_t<std::is_floating_point_v<T>, T>;

#define TORCH_OPS_UNARY(name, function)                               \
  TORCH_OPS_ANYWHERE float name(float x) { return ::function##f(x); } \
  TORCH_OPS_ANYWHERE double name(double x) { return ::function(x); }
#define TORCH_OPS_BINARY(name)                                                \
  TORCH_OPS_ANYWHERE float name(float a, float b) { return ::name##f(a, b); } \
  TORCH_OPS_ANYWHERE double name(double a, double b) { return ::name(a, b); }
TORCH_OPS_UNARY(abs, fabs)
TORCH_OPS_UNARY(round, rint)
TORCH_OPS_UNARY(floor, floor)
TORCH_OPS_UNARY(ceil, ceil)
TORCH_OPS_UNARY(sqrt, sqrt)
TORCH_OPS_UNARY(exp, exp)
TORCH_OPS_UNARY(expm1, expm1)
TORCH_OPS_UNARY(log, log)
TORCH_OPS_UNARY(log1p, log1p)
TORCH_OPS_UNARY(sin, sin)
TORCH_OPS_UNARY(cos, cos)
TORCH_OPS_UNARY(tan, tan)
TORCH_OPS_UNARY(asin, asin)
TORCH_OPS_UNARY(acos, acos)
TORCH_OPS_UNARY(atan, atan)
TORCH_OPS_UNARY(sinh, sinh)
TORCH_OPS_UNARY(cosh, cosh)
TORCH_OPS_UNARY(tanh, tanh)
TORCH_OPS_UNARY(erf, erf)
TORCH_OPS_BINARY(atan2)
TORCH_OPS_BINARY(pow)
TORCH_OPS_BINARY(fmod)
TORCH_OPS_BINARY(copysign)
#undef TORCH_OPS_UNARY
#undef TORCH_OPS_BINARY

TORCH_OPS_ANYWHERE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
TORCH_OPS_ANYWHERE double fma(double a, double b, double c) { return ::fma(a, b, c); }

template <class T>
TORCH_OPS_ANYWHERE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
TORCH_OPS_ANYWHERE T opaque(T x) {
  return x;
}

template <class T>
TORCH_OPS_ANYWHERE bool isnan(T x) {
  return x != x;
}

template <class T>
TORCH_OPS_ANYWHERE IfReal<T> sign(T x) {
  return x > 0 ? T{1} : x < 0 ? T{-1} : T{0};
}

template <class T>
TORCH_OPS_ANYWHERE IfReal<T> rsqrt(T x) {
#ifdef __CUDA_ARCH__
  return sizeof(T) == 4 ? ::rsqrtf(x) : ::rsqrt(x);
#else
  return 1 / sqrt(x);
#endif
}

template <class T>
TORCH_OPS_ANYWHERE IfReal<T> sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
TORCH_OPS_ANYWHERE IfReal<T> minimum(T a, T b) {
  return a < b || isnan(a) ? a : b;
}

template <class T>
TORCH_OPS_ANYWHERE IfReal<T> maximum(T a, T b) {
  return a > b || isnan(a) ? a : b;
}

template <class T>
TORCH_OPS_ANYWHERE IfReal<T> floor_mod(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Not floor(a / b): 1 / 0.1 rounds to 10, yet 0.1 goes into 1 only nine times.
template <class T>
TORCH_OPS_ANYWHERE IfReal<T> floor_div(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  if (quotient == 0) return copysign(T{0}, a / b);
  const T whole = floor(quotient);
  return quotient - whole > T{0.5} ? whole + 1 : whole;
}

template <class T>
inline constexpr bool kShort = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

// A GPU converts float16 in one instruction, which needs no header.
template <class Short>
TORCH_OPS_ANYWHERE float widen(Short x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Short, Half>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(with_bits_of<uint16_t>(x)));
    return wide;
  }
#endif
  return x;
}

TORCH_OPS_ANYWHERE Half to_half(float x) {
#ifdef __CUDA_ARCH__
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return with_bits_of<Half>(bits);
#else
  return x;
#endif
}

// Between the dtype of a tensor and the type that its values are computed in.
template <class To, class From>
TORCH_OPS_ANYWHERE To convert(From x) {
  if constexpr (kShort<From>) {
    return convert<To>(widen(x));
  } else if constexpr (std::is_same_v<To, Half> && std::is_same_v<From, float>) {
    return to_half(x);
  } else if constexpr (kShort<To> && !std::is_same_v<From, float>) {
    // Rounds to odd first, so that going through float rounds only once.
    constexpr uint64_t dropped = (uint64_t{1} << 40) - 1;
    const auto bits = with_bits_of<uint64_t>(static_cast<double>(x));
    const auto odd = with_bits_of<double>((bits | ((bits & dropped) + dropped)) & ~dropped);
    return convert<To>(static_cast<float>(odd));
  } else if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    return static_cast<To>(to_int(x));
  } else {
    return static_cast<To>(x);
  }
}

template <class T, class Stored>
TORCH_OPS_DEVICE T load(const Stored* p) {
  return convert<T>(*p);
}

template <class Stored, class T>
TORCH_OPS_DEVICE void store(Stored* p, T value) {
  *p = convert<Stored>(value);
}

// The ways to merge terms. `atomic` is for an element that other threads merge into too.
struct Add {
  template <class T>
  static TORCH_OPS_DEVICE T of(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      return integers::plus(a, b);
    } else {
      return a + b;
    }
  }
  template <class T>
  static TORCH_OPS_DEVICE void atomic(T* p, T value) {
    if constexpr (std::is_integral_v<T>) {
      using Word = unsigned long long;  // NOLINT(google-runtime-int): the type of CUDA's overload
      atomicAdd(reinterpret_cast<Word*>(p), static_cast<Word>(value));
    } else {
      atomicAdd(p, value);
    }
  }
};
// The extreme of what the element holds and `value`. CUDA has no such atomic for reals.
template <class Extreme>
struct BySwapping {
  template <class T>
  static TORCH_OPS_DEVICE void atomic(T* p, T value) {
    // NOLINTNEXTLINE(google-runtime-int): the type of CUDA's overload
    using Word = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
    for (Word guess = 0;;) {
      const auto wanted = with_bits_of<Word>(Extreme::of(with_bits_of<T>(guess), value));
      const Word found = atomicCAS(reinterpret_cast<Word*>(p), guess, wanted);
      if (found == guess) return;
      guess = found;
    }
  }
};
struct Max : BySwapping<Max> {
  template <class T>
  static TORCH_OPS_DEVICE T of(T a, T b) {
    return maximum(a, b);
  }
};
struct Min : BySwapping<Min> {
  template <class T>
  static TORCH_OPS_DEVICE T of(T a, T b) {
    return minimum(a, b);
  }
};

template <class Combine, class T>
TORCH_OPS_DEVICE void update(T* p, T value) {
  *p = Combine::of(*p, value);
}

}  // namespace torch_ops::detail::cuda
