// The circular functions and their inverses, for one register.
#pragma once

#include "exponential.h"
#include "vector.h"

namespace torch_ops::detail::simd::native {

inline constexpr double kPi = 3.141592653589793;

// Up to here the parts of pi leave an accurate remainder.
template <class V>
inline constexpr Element<V> kReducible = kSingle<V> ? (kFused ? 0x1p16 : 0x1p8) : 0x1p19;

// x - turns * pi, where `turns` is a multiple of a half.
template <class V>
TORCH_OPS_INLINE V less_turns(V x, V turns) {
  constexpr const auto* part = kFused ? +Table<V>::kPiFused : +Table<V>::kPi;
  x = fused(turns, fill<V>(-part[0]), x);
  x = fused(turns, fill<V>(-part[1]), x);
  x = fused(turns, fill<V>(-part[2]), x);
  if constexpr (!kFused) x = fused(turns, fill<V>(-part[3]), x);
  return x;
}

template <class V, class T, int N>
TORCH_OPS_INLINE V odd_series(V x, const T (&c)[N]) {
  const V square = x * x;
  return fused(square * x, polynomial(square, c), x);
}

// Moves the lowest bit to the place of the sign.
template <class V>
TORCH_OPS_INLINE Bits<V> parity(V shifted) {
  return Bits<V>(shifted) << (8 * sizeof(Element<V>) - 1);
}

enum class Circular { kSin, kCos, kTan };

// The C library reduces huge arguments with as many digits of pi as they need.
template <class V>
TORCH_OPS_COLD V mend_huge(Circular function, V x, V result) {
  for (int k = 0; k < kLanes<V>; ++k) {
    if (!(__builtin_fabs(x[k]) > kReducible<V>)) continue;
    result[k] = function == Circular::kSin   ? __builtin_sin(x[k])
                : function == Circular::kCos ? __builtin_cos(x[k])
                                             : __builtin_tan(x[k]);
  }
  return result;
}

template <class V>
TORCH_OPS_INLINE V with_huge(Circular function, V x, V result) {
  return TORCH_OPS_LIKELY(!any(abs(x) > kReducible<V>)) ? result : mend_huge(function, x, result);
}

// Rounding must not carry it past 1, or acos(cos(x)) would be NaN.
template <class V>
TORCH_OPS_INLINE V reduced_sin(V x) {
  return clamp(odd_series(x, Table<V>::kSin), -1, 1);
}

template <class V>
TORCH_OPS_INLINE V sin(V x) {
  const V size = abs(x);
  const V shifted = fused(size, fill<V>(1 / kPi), fill<V>(kShifter<V>));
  const V wave = reduced_sin(less_turns(size, shifted - kShifter<V>));
  return with_huge(Circular::kSin, x, flip_sign(V(Bits<V>(wave) ^ parity(shifted)), x));
}

template <class V>
TORCH_OPS_INLINE V cos(V x) {
  const V size = abs(x);
  const V shifted = fused(size, fill<V>(1 / kPi), fill<V>(0.5)) + kShifter<V>;
  const V turns = shifted - kShifter<V> - Element<V>{0.5};
  const V wave = reduced_sin(less_turns(size, turns));
  return with_huge(Circular::kCos, x, V(Bits<V>(wave) ^ parity(shifted)));
}

template <class V>
inline V tan(V x) {
  const V size = abs(x);
  const V shifted = fused(size, fill<V>(2 / kPi), fill<V>(kShifter<V>));
  const V turns = (shifted - kShifter<V>)*Element<V>{0.5};
  const V slope = odd_series(less_turns(size, turns), Table<V>::kTan);
  const auto steep = Signed<V>(parity(shifted)) < 0;
  return with_huge(Circular::kTan, x, flip_sign(blend(steep, -1 / slope, slope), x));
}

// asin(size) up to a half, and beyond that acos(size) / 2.
template <class V>
TORCH_OPS_INLINE V folded_asin(V size) {
  const auto outer = size > Element<V>{0.5};
  const V square = blend(outer, (1 - size) * Element<V>{0.5}, size * size);
  const V sine = blend(outer, sqrt(square), size);
  return fused(sine * square, polynomial(square, Table<V>::kAsin), sine);
}

template <class V>
inline V asin(V x) {
  const V angle = folded_asin(abs(x));
  const V outer = fused(angle, fill<V>(-2), fill<V>(kPi / 2));
  return flip_sign(blend(abs(x) > Element<V>{0.5}, outer, angle), x);
}

template <class V>
inline V acos(V x) {
  const V angle = flip_sign(folded_asin(abs(x)), x);
  const V outer = angle + angle + blend(x < 0, fill<V>(kPi), V{});
  return blend(abs(x) > Element<V>{0.5}, outer, fill<V>(kPi / 2) - angle);
}

// The angle of a point in the first quadrant.
template <class V>
TORCH_OPS_INLINE V first_quadrant(V y, V x) {
  const auto steep = y > x;
  V ratio = blend(steep, x, y) / blend(steep, y, x);
  ratio = blend(x == y, blend(y == 0, V{}, fill<V>(1)), ratio);  // 0 / 0 and inf / inf
  const V angle = odd_series(ratio, Table<V>::kAtan);
  return blend(steep, fill<V>(kPi / 2) - angle, angle);
}

template <class V>
inline V atan(V x) {
  return flip_sign(first_quadrant(abs(x), fill<V>(1)), x);
}

template <class V>
inline V atan2(V y, V x) {
  const V angle = first_quadrant(abs(y), abs(x));
  return flip_sign(blend(Signed<V>(x) < 0, fill<V>(kPi) - angle, angle), y);
}

}  // namespace torch_ops::detail::simd::native
