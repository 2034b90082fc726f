// exp and the functions built on it, for one register.
#pragma once

#include "coefficients.h"
#include "native.h"

namespace torch_ops::detail::simd::native {

template <class V>
using Table = Coefficients<Element<V>>;

template <class V>
inline constexpr Element<V> kInfinity = __builtin_inf();
// Adding this rounds a small number to an integer, and leaves that integer in the low bits.
template <class V>
inline constexpr Element<V> kShifter = kIntegral<V> * 1.5;

template <class V, class T, int N, int... I>
TORCH_OPS_INLINE V horner(V x, const T (&c)[N], T factor, Indices<I...>) {
  V sum = fill<V>(factor * c[N - 1]);
  ((sum = fused(sum, x, fill<V>(factor * c[N - 2 - I]))), ...);
  return sum;
}
template <class V, class T, int N>
TORCH_OPS_INLINE V polynomial(V x, const T (&c)[N], Element<V> factor = 1) {
  return horner(x, c, factor, Upto<N - 1>{});
}

// Passes NaN on.
template <class V>
TORCH_OPS_INLINE V clamp(V x, Element<V> low, Element<V> high) {
  return lesser(fill<V>(high), greater(fill<V>(low), x));
}

// x = n ln 2 + rest, where n is an integer and |rest| <= ln 2 / 2.
template <class V>
struct Octaves {
  V n;
  V rest;
  V biased;  // its low bits hold n + bias

  TORCH_OPS_INLINE Octaves(V x, int bias) {
    biased = fused(x, fill<V>(1.4426950408889634), fill<V>(kShifter<V> + bias));
    n = biased - (kShifter<V> + bias);
    rest = fused(n, fill<V>(-Table<V>::kLn2[1]), fused(n, fill<V>(-Table<V>::kLn2[0]), x));
  }
  // 2^(n + bias - kExponentBias), which must be a normal number.
  TORCH_OPS_INLINE V power() const { return V(Bits<V>(biased) << kMantissaBits<V>); }
  TORCH_OPS_INLINE V expm1_of_rest() const {
    return fused(rest * rest, polynomial(rest, Table<V>::kExpm1), rest);
  }
};

// Beyond these, exp is 0 and half of exp is infinite.
template <class V>
inline constexpr Element<V> kExpFloor = kSingle<V> ? -108 : -750;
template <class V>
inline constexpr Element<V> kExpCeiling = kSingle<V> ? 90 : 711;

template <class V>
TORCH_OPS_INLINE V exp(V x) {
  const Octaves<V> o(clamp(x, kExpFloor<V>, kExpCeiling<V>), 2 * kExponentBias<V>);
  return scale(polynomial(o.rest, Table<V>::kExp), o.n, o.biased);
}

// expm1, for x whose exp is a normal number.
template <class V>
TORCH_OPS_INLINE V moderate_expm1(V x) {
  const Octaves<V> o(x, kExponentBias<V>);
  const V power = o.power();
  return fused(o.expm1_of_rest(), power, power - 1);
}

template <class V>
TORCH_OPS_INLINE V expm1(V x) {
  // Works on half the result, since 2^n overflows before the result does.
  const Octaves<V> o(clamp(x, -40, kSingle<V> ? 89 : 710), kExponentBias<V> - 1);
  const V power = o.power();
  const V halved = fused(o.expm1_of_rest(), power, power - Element<V>{0.5});
  return blend(abs(x) < Element<V>{0x1p-60}, x, halved + halved);
}

// 2^n / (2^n + exp(-rest)), with both sides lifted so that subnormal results need no special case.
template <class V>
TORCH_OPS_INLINE V sigmoid(V x) {
  constexpr int lift = kSingle<V> ? 32 : 63;
  const Octaves<V> o(clamp(x, kExpFloor<V>, 40), kExponentBias<V> + lift);
  const V power = o.power();
  return power / (power + polynomial(-o.rest, Table<V>::kExp, uint64_t{1} << lift));
}

template <class V>
TORCH_OPS_INLINE V tanh(V x) {
  const V size = lesser(fill<V>(20), abs(x));
  const V grown = moderate_expm1(size + size);
  return flip_sign(grown / (grown + 2), x);
}

template <class V>
TORCH_OPS_INLINE V erf(V x) {
  const V size = lesser(fill<V>(kSingle<V> ? 4 : 6), abs(x));
  const V exponent = fused(size, polynomial(size, Table<V>::kErf), size);
  return flip_sign(abs(moderate_expm1(-exponent)), x);
}

// exp(size) / 2, which is finite for longer than exp.
template <class V>
TORCH_OPS_INLINE V half_exp(V size) {
  const Octaves<V> o(lesser(fill<V>(kExpCeiling<V>), size), 2 * kExponentBias<V>);
  return scale(polynomial(o.rest, Table<V>::kExp, 0.5), o.n, o.biased);
}

template <class V>
inline V cosh(V x) {
  const V rising = half_exp(abs(x));
  return rising + Element<V>{0.25} / rising;
}

template <class V>
inline V sinh(V x) {
  const V size = abs(x);
  const V grown = moderate_expm1(size);
  const V moderate = (grown + grown / (grown + 1)) * Element<V>{0.5};
  return flip_sign(blend(size < 40, moderate, half_exp(size)), x);
}

}  // namespace torch_ops::detail::simd::native
