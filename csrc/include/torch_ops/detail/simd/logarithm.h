// log, log1p and pow, for one register.
#pragma once

#include "exponential.h"

namespace torch_ops::detail::simd::native {

inline constexpr double kLn2 = 0.6931471805599453;

// The bits of x, moved so that the exponent field steps at sqrt(2) rather than at 2.
template <class V>
TORCH_OPS_INLINE Bits<V> centred_bits(V x) {
  return Bits<V>(x) + (Bits<V>(fill<V>(1)) - Bits<V>(fill<V>(0.7071067811865476)));
}

// The exponent field of `bits`, less `bias`.
template <class V>
TORCH_OPS_INLINE V exponent_of(Bits<V> bits, V bias) {
  return V(bits >> kMantissaBits<V> | Bits<V>(fill<V>(kIntegral<V>))) - (kIntegral<V> + bias);
}

// A finite, positive x is 2^n (1 + rest), with 1 + rest within a factor of sqrt(2) of 1.
template <class V>
struct Binade {
  V n;
  V rest;

  TORCH_OPS_INLINE explicit Binade(V x) {
    const auto subnormal = x < Element<V>{kSingle<V> ? 0x1p-126 : 0x1p-1022};
    const Bits<V> bits = centred_bits(blend(subnormal, x * kIntegral<V>, x));
    const Bits<V> mantissa = bits & (~Bits<V>{} >> (8 * sizeof(x[0]) - kMantissaBits<V>));
    n = exponent_of(bits, fill<V>(kExponentBias<V>)) -
        V(Bits<V>(subnormal) & Bits<V>(fill<V>(kMantissaBits<V>)));
    rest = V(mantissa + Bits<V>(fill<V>(0.7071067811865476))) - 1;
  }
};

// n ln 2 + log1p(rest)
template <class V>
TORCH_OPS_INLINE V log_of_parts(V n, V rest) {
  if constexpr (kSingle<V>) {
    return fused(n, fill<V>(kLn2), fused(rest * rest, polynomial(rest, Table<V>::kLog1p), rest));
  } else {
    // log1p(rest) = 2 atanh(s), and 2 s = rest - s rest.
    const V s = rest / (rest + 2);
    const V tail = fused(s * s, polynomial(s * s, Table<V>::kAtanh, 2), -rest);
    return fused(n, fill<V>(kLn2), fused(s, tail, rest));
  }
}

// `result` where x is finite and positive, and log(x) elsewhere.
template <class V>
TORCH_OPS_INLINE V log_or_special(V result, V x) {
  result = blend(x == 0, fill<V>(-kInfinity<V>), blend(x < kInfinity<V>, result, x));
  return V(Bits<V>(result) | Bits<V>(x < 0));  // all ones is a NaN
}

template <class V>
TORCH_OPS_INLINE V log(V x) {
  const Binade<V> b(x);
  return log_or_special(log_of_parts(b.n, b.rest), x);
}

template <class V>
TORCH_OPS_INLINE V log1p(V x) {
  // rest = x 2^-n + (2^-n - 1) avoids the rounding of 1 + x. 2^-n may be subnormal, 4 * 2^-n not.
  const V sum = x + 1;
  const Bits<V> bits = centred_bits(sum);
  const Bits<V> shift = (bits & Bits<V>(fill<V>(kInfinity<V>))) - Bits<V>(fill<V>(1));
  const V rest =
      V(Bits<V>(x) - shift) + fused(V(Bits<V>(fill<V>(4)) - shift), fill<V>(0.25), fill<V>(-1));
  const V result = log_of_parts(exponent_of(bits, fill<V>(kExponentBias<V>)), rest);
  return log_or_special(blend(x == 0, x, result), sum);
}

// An unevaluated sum, with about twice the precision of V.
template <class V>
struct Pair {
  V high;
  V low;
};

// Needs |a| >= |b| or a = 0.
template <class V>
TORCH_OPS_INLINE Pair<V> exact_sum(V a, V b) {
  const V sum = a + b;
  return {sum, b - (sum - a)};
}

template <class V>
TORCH_OPS_INLINE Pair<V> exact_product(V a, V b) {
  const V product = a * b;
  if constexpr (kFused) {
    return {product, fused(a, b, -product)};
  } else {
    const V a1 = V(Bits<V>(a) >> 27 << 27), a2 = a - a1;
    const V b1 = V(Bits<V>(b) >> 27 << 27), b2 = b - b1;
    return {product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2};
  }
}

// log(x) to about 2^-65, since pow multiplies its error by up to 745.
template <class V>
TORCH_OPS_INLINE Pair<V> precise_log(V x) {
  const Binade<V> b(x);
  const Pair<V> divisor = exact_sum(fill<V>(2), b.rest);
  const V s = b.rest / divisor.high;
  const Pair<V> back = exact_product(s, divisor.high);
  const V s_low = (b.rest - back.high - back.low - s * divisor.low) / divisor.high;

  const Pair<V> square = exact_product(s, s);
  const Pair<V> cube = exact_product(square.high, s);
  constexpr double two_thirds = 2.0 / 3, two_thirds_low = 0x1p-53 / 3;
  const Pair<V> second = exact_product(cube.high, fill<V>(two_thirds));
  const V series =
      fused(square.high, polynomial(square.high, Table<V>::kAtanhTail, 2), fill<V>(two_thirds_low));
  const V small = second.low + (cube.low + square.low * s) * two_thirds +
                  2 * s_low * fused(square.high, square.high + 1, fill<V>(1));

  const Pair<V> first = exact_sum(b.n * Table<V>::kLn2[0], s + s);
  const Pair<V> both = exact_sum(first.high, second.high);
  return exact_sum(
      both.high, fused(cube.high, series, first.low + both.low + small + b.n * Table<V>::kLn2[1]));
}

// x^y for doubles with x >= 0, except where it is 1 by convention.
template <class V>
TORCH_OPS_INLINE V precise_pow(V x, V y) {
  const Pair<V> logarithm = precise_log(x);
  const Pair<V> product = exact_product(log_or_special(logarithm.high, x), y);
  const V low = blend(abs(product.high) < 1000, fused(logarithm.low, y, product.low), V{});
  Octaves<V> o(clamp(product.high, kExpFloor<V>, kExpCeiling<V>), 2 * kExponentBias<V>);
  o.rest += low;
  return scale(o.expm1_of_rest() + 1, o.n, o.biased);
}

// The same for floats held as doubles, close enough that exact powers round to themselves.
template <class V>
TORCH_OPS_INLINE V widened_pow(V x, V y) {
  const Binade<V> b(x);
  const V s = b.rest / (b.rest + 2);
  const V series = fused(s * s, polynomial(s * s, Table<V>::kAtanhShort, 2), fill<V>(2));
  const V logarithm = log_or_special(fused(b.n, fill<V>(kLn2), s * series), x);
  const Octaves<V> o(clamp(logarithm * y, -120, 100), kExponentBias<V>);
  return polynomial(o.rest, Table<V>::kExpShort) * o.power();
}

template <class V>
TORCH_OPS_OUTLINE V pow(V x, V y) {
  const V size = abs(x);
  V result;
  if constexpr (kSingle<V>) {
    constexpr To<double> wide;
    const auto low = widened_pow(convert(wide, low_half(size)), convert(wide, low_half(y)));
    const auto high = widened_pow(convert(wide, high_half(size)), convert(wide, high_half(y)));
    result = join(convert(To<float>{}, low), convert(To<float>{}, high));
  } else {
    result = precise_pow(size, y);
  }
  const V halved = y * Element<V>{0.5};
  const auto whole = round(y) == y;
  result = blend((size == 1) & (y == y), fill<V>(1), result);
  result = blend(whole & (round(halved) != halved), flip_sign(result, x), result);
  result = V(Bits<V>(result) | Bits<V>((x < 0) & (size < kInfinity<V>)&~whole));
  return blend((x == 1) | (y == 0), fill<V>(1), result);
}

}  // namespace torch_ops::detail::simd::native
