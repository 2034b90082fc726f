// The functions of reals, with PyTorch's values at NaN, infinity and zero.
#pragma once

#include "exponential.h"
#include "integers.h"
#include "logarithm.h"
#include "trigonometry.h"
#include "vector.h"

namespace torch_ops::detail::simd {
namespace native {

template <class V>
TORCH_OPS_INLINE V sign(V x) {
  return V((Bits<V>(x > 0) & Bits<V>(fill<V>(1))) | (Bits<V>(x < 0) & Bits<V>(fill<V>(-1))));
}

template <class V>
TORCH_OPS_INLINE V rsqrt(V x) {
  return 1 / sqrt(x);
}

template <class V>
TORCH_OPS_INLINE V minimum(V a, V b) {
  return V(Bits<V>(lesser(a, b)) | Bits<V>(a != a));  // all ones is a NaN
}

template <class V>
TORCH_OPS_INLINE V maximum(V a, V b) {
  return V(Bits<V>(greater(a, b)) | Bits<V>(a != a));
}

template <class V>
TORCH_OPS_INLINE V fmod(V a, V b) {
  if constexpr (kFused) {
    // A small quotient is at most one too large, and the fused remainder is exact.
    const V quotient = floor(abs(a) / abs(b));
    if (TORCH_OPS_LIKELY(all((quotient < kIntegral<V>)&(abs(b) < kInfinity<V>)))) {
      const V rest = fused(-quotient, abs(b), abs(a));
      return flip_sign(blend(rest < 0, rest + abs(b), rest), a);
    }
  }
  for (int k = 0; k < kLanes<V>; ++k) a[k] = __builtin_fmod(a[k], b[k]);
  return a;
}

// Whether truncating division, which left `rest`, rounded upward.
template <class V>
TORCH_OPS_INLINE auto rounded_up(V rest, V divisor) {
  return (rest != 0) & ((rest < 0) ^ (divisor < 0));
}

template <class V>
TORCH_OPS_OUTLINE V floor_mod(V a, V b) {
  const V rest = fmod(a, b);
  return blend(rounded_up(rest, b), rest + b, rest);
}

// Not floor(a / b): 1 / 0.1 rounds to 10, yet 0.1 goes into 1 only nine times.
template <class V>
TORCH_OPS_OUTLINE V floor_div(V a, V b) {
  const V rest = fmod(a, b);
  V quotient = (a - rest) / b;
  quotient = blend(rounded_up(rest, b), quotient - 1, quotient);
  V whole = floor(quotient);
  whole = blend(quotient - whole > Element<V>{0.5}, whole + 1, whole);
  return blend(b == 0, a / b, blend(quotient == 0, flip_sign(V{}, a / b), whole));
}

// The nearest number with so many bits of fraction, whose normal numbers start at `least`.
template <int Fraction, class V>
TORCH_OPS_INLINE V shortened(V x, double least, double largest) {
  constexpr int dropped = kMantissaBits<V> - Fraction;
  constexpr auto half = Element<Bits<V>>{1} << (dropped - 1);
  const V size = abs(x);
  const auto bits = Bits<V>(size);
  const V normal = V((bits + (half - 1) + (bits >> dropped & 1)) >> dropped << dropped);
  const auto shifter = static_cast<Element<V>>(least * 2 * half);
  V nearest = blend(size < static_cast<Element<V>>(least), size + shifter - shifter, normal);
  nearest = blend(nearest > static_cast<Element<V>>(largest), fill<V>(kInfinity<V>), nearest);
  return blend(x == x, flip_sign(nearest, x), x);
}

template <class V>
TORCH_OPS_INLINE V to_float32(V x) {
  if constexpr (kSingle<V>) {
    return x;
  } else {
    return shortened<23>(x, 0x1p-126, 0x1.fffffep127);
  }
}

// As in PyTorch, a double goes by way of float32.
template <class V>
TORCH_OPS_INLINE V to_float16(V x) {
  return shortened<10>(to_float32(x), 0x1p-14, 65504);
}

template <class V>
TORCH_OPS_INLINE V to_bfloat16(V x) {
  return shortened<7>(to_float32(x), 0x1p-126, 0x1.fep127);
}

}  // namespace native

// A scalar goes through a whole register, so it cannot differ from a lane.
#define TORCH_OPS_UNARY(name)                                         \
  template <class T, class L, int... R, IfReal<T> = 0>                \
  TORCH_OPS_INLINE Pack<T, L, R...> name(const Pack<T, L, R...>& x) { \
    return {{native::name(x.reg[R])...}};                             \
  }                                                                   \
  template <class T, IfReal<T> = 0>                                   \
  TORCH_OPS_INLINE T name(T x) {                                      \
    return native::name(native::fill<native::Register<T>>(x))[0];     \
  }
TORCH_OPS_UNARY(abs)
TORCH_OPS_UNARY(sign)
TORCH_OPS_UNARY(sqrt)
TORCH_OPS_UNARY(rsqrt)
TORCH_OPS_UNARY(exp)
TORCH_OPS_UNARY(expm1)
TORCH_OPS_UNARY(log)
TORCH_OPS_UNARY(log1p)
TORCH_OPS_UNARY(sin)
TORCH_OPS_UNARY(cos)
TORCH_OPS_UNARY(tan)
TORCH_OPS_UNARY(asin)
TORCH_OPS_UNARY(acos)
TORCH_OPS_UNARY(atan)
TORCH_OPS_UNARY(sinh)
TORCH_OPS_UNARY(cosh)
TORCH_OPS_UNARY(tanh)
TORCH_OPS_UNARY(sigmoid)
TORCH_OPS_UNARY(erf)
TORCH_OPS_UNARY(floor)
TORCH_OPS_UNARY(ceil)
TORCH_OPS_UNARY(round)
TORCH_OPS_UNARY(to_float32)
TORCH_OPS_UNARY(to_float16)
TORCH_OPS_UNARY(to_bfloat16)
#undef TORCH_OPS_UNARY

#define TORCH_OPS_BINARY(name)                                                                   \
  template <class T, class L, int... R, IfReal<T> = 0>                                           \
  TORCH_OPS_INLINE Pack<T, L, R...> name(const Pack<T, L, R...>& a, const Pack<T, L, R...>& b) { \
    return {{native::name(a.reg[R], b.reg[R])...}};                                              \
  }                                                                                              \
  template <class T, IfReal<T> = 0>                                                              \
  TORCH_OPS_INLINE T name(T a, T b) {                                                            \
    using V = native::Register<T>;                                                               \
    return native::name(native::fill<V>(a), native::fill<V>(b))[0];                              \
  }
TORCH_OPS_BINARY(atan2)
TORCH_OPS_BINARY(pow)
TORCH_OPS_BINARY(minimum)
TORCH_OPS_BINARY(maximum)
TORCH_OPS_BINARY(floor_div)
TORCH_OPS_BINARY(floor_mod)
#undef TORCH_OPS_BINARY

// Fused where the target has the instruction.
template <class T, class L, int... R, IfReal<T> = 0>
TORCH_OPS_INLINE Pack<T, L, R...> fma(const Pack<T, L, R...>& a, const Pack<T, L, R...>& b,
                                      const Pack<T, L, R...>& c) {
  return {{native::fused(a.reg[R], b.reg[R], c.reg[R])...}};
}
template <class T, IfReal<T> = 0>
TORCH_OPS_INLINE T fma(T a, T b, T c) {
  if constexpr (!kFused) {
    return a * b + c;
  } else if constexpr (sizeof(T) == 4) {
    return __builtin_fmaf(a, b, c);
  } else {
    return __builtin_fma(a, b, c);
  }
}

template <class V>
TORCH_OPS_INLINE V clamp(const V& x, const V& low, const V& high) {
  return minimum(maximum(x, low), high);
}

template <class V>
TORCH_OPS_INLINE V opaque(const V& x) {
  return x;
}

template <class V>
TORCH_OPS_INLINE auto isnan(const V& x) {
  return x != x;
}

}  // namespace torch_ops::detail::simd
