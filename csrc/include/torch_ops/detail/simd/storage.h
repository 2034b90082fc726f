// Conversions between the dtypes of tensors and the three types that kernels compute in.
#pragma once

#include "integers.h"

namespace torch_ops::detail::simd {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class S>
inline constexpr bool kHalfWidth = std::is_same_v<S, Half> || std::is_same_v<S, BFloat16>;
template <class S>
inline constexpr bool kFloating = kHalfWidth<S> || std::is_floating_point_v<S>;

// How an S sits in a lane.
template <class S>
using Stored = std::conditional_t<kHalfWidth<S>, uint16_t,
                                  std::conditional_t<std::is_same_v<S, bool>, uint8_t, S>>;

namespace native {

// Rounds to odd, after which rounding to a shorter format is as good as rounding once.
template <class V>
TORCH_OPS_INLINE Raw<float, kLanes<V>> to_sticky_float(V x) {
  constexpr uint64_t dropped = (uint64_t{1} << 40) - 1;  // leaves 13 bits, even of a subnormal half
  const Bits<V> bits = Bits<V>(x);
  return convert(To<float>{}, V((bits | ((bits & dropped) + dropped)) & ~dropped));
}

template <class V>
TORCH_OPS_INLINE Raw<uint16_t, kLanes<V>> bfloat16_bits(V x) {
  const Bits<V> bits = Bits<V>(x);
  const Bits<V> nearest = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return convert(To<uint16_t>{}, blend(x != x, fill<Bits<V>>(0x7fc0), nearest));
}

// Lanes of S as a register V of elements E.
template <class E, class V, class S, class From>
TORCH_OPS_INLINE V decode(const From& lanes) {
  using Single = Raw<float, kLanes<V>>;
  if constexpr (std::is_same_v<S, Half>) {
    return decode<E, V, float>(from_half(lanes));
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    return decode<E, V, float>(Single(convert(To<int32_t>{}, lanes) << 16));
  } else if constexpr (sizeof(S) < 4) {
    // Compilers widen well only through 32 bits.
    return decode<E, V, int32_t>(convert(To<int32_t>{}, lanes));
  } else if constexpr (std::is_same_v<E, bool>) {
    return convert(To<Element<V>>{}, lanes != 0);
  } else if constexpr (std::is_same_v<E, int64_t> && kFloating<S>) {
    return large_to_int(lanes, 0);
  } else {
    return convert(To<E>{}, lanes);
  }
}

// A register of elements E as lanes of S. Those may fill two registers, so they are not returned.
template <class E, class S, class V>
TORCH_OPS_INLINE void encode(V v, Raw<Stored<S>, kLanes<V>>& lanes) {
  using Result = Raw<Stored<S>, kLanes<V>>;
  if constexpr (std::is_same_v<E, bool>) {
    encode<Element<V>, S>(v & 1, lanes);
  } else if constexpr (kHalfWidth<S> && std::is_same_v<E, double>) {
    encode<float, S>(to_sticky_float(v), lanes);
  } else if constexpr (kHalfWidth<S> && std::is_integral_v<E>) {
    encode<std::conditional_t<kSingle<V>, float, double>, S>(
        convert(To<std::conditional_t<kSingle<V>, float, double>>{}, v), lanes);
  } else if constexpr (std::is_same_v<S, Half>) {
    lanes = to_half(v);
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    lanes = bfloat16_bits(v);
  } else if constexpr (std::is_same_v<S, bool>) {
    lanes = convert(To<uint8_t>{}, Signed<V>(v != 0) & 1);
  } else if constexpr (std::is_floating_point_v<E> && !kFloating<S>) {
    for (int k = 0; k < kLanes<V>; ++k) lanes[k] = static_cast<S>(to_int(v[k]));
  } else {
    lanes = __builtin_convertvector(v, Result);
  }
}

}  // namespace native

template <class E, class S>
TORCH_OPS_INLINE E from_storage(S x) {
  if constexpr (kHalfWidth<S>) {
    using V = native::Register<float>;
    using H = native::Raw<uint16_t, native::kLanes<V>>;
    return from_storage<E>(native::decode<float, V, S>(H{x.bits})[0]);
  } else if constexpr (std::is_same_v<E, int64_t>) {
    return to_int(x);
  } else {
    return static_cast<E>(x);
  }
}

template <class S, class E>
TORCH_OPS_INLINE S to_storage(E x) {
  if constexpr (kHalfWidth<S>) {
    using T = std::conditional_t<std::is_same_v<E, float>, float, double>;
    using V = native::Register<T>;
    native::Raw<uint16_t, native::kLanes<V>> lanes;
    native::encode<T, S>(V{static_cast<T>(x)}, lanes);
    return S{lanes[0]};
  } else if constexpr (kFloating<S> || std::is_same_v<S, bool>) {
    return static_cast<S>(x);
  } else {
    return static_cast<S>(to_int(x));
  }
}

}  // namespace torch_ops::detail::simd
