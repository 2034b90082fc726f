// The primitives of formulas, one element at a time. The host has them too, for what does not vary
// within a launch.
#pragma once

#include <math.h>
#include <stdint.h>

#include <type_traits>

#include <torch_ops/detail/integers.h>
#include <torch_ops/detail/macros.h>

namespace torch_ops::detail::cuda {

TORCH_OPS_USING_INTEGERS;
using integers::times;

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
  return x != x;  // NOLINT(misc-redundant-expression): true of a NaN alone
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
  const T denominator = 1 + exp(-x);
#ifdef __CUDA_ARCH__
  // One instruction, and off by at most one unit in the last place. A division takes nine.
  if constexpr (sizeof(T) == 4) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(denominator));
    return inverse;
  }
#endif
  return 1 / denominator;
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

}  // namespace torch_ops::detail::cuda
