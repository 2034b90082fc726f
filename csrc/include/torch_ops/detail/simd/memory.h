// Loads and stores, converting on the way. A masked lane's address is never touched, so it may lie
// outside the tensor; such a lane loads as 0.
#pragma once

#include "storage.h"

namespace torch_ops::detail::simd {

template <class V>
using MaskOf = Mask<typename V::Shape>;
template <class V>
using IntsOf = Ints<typename V::Shape>;
template <class V, class S>
using StoredLanes = native::Raw<Stored<S>, V::kWidth>;

// `p + offset`, for a masked access: that may point anywhere.
template <class T>
TORCH_OPS_INLINE T* address(T* p, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(p) + offset * sizeof(T));
}

// Asks for a vector's worth of elements, which need not exist.
template <class L, int CacheLevel, class S>
TORCH_OPS_INLINE void prefetch(const S* p) {
  constexpr int kLine = 64 / sizeof(S);
#pragma GCC unroll 8
  for (int k = 0; k < L::count; k += kLine) __builtin_prefetch(address(p, k), 0, 4 - CacheLevel);
}

// Whether the target has masked instructions for S in the lanes of V.
template <class V, class S>
inline constexpr bool kMaskable = native::kMaskedMemory && sizeof(S) * V::kWidth == kRegisterBytes;

template <class V, class S>
TORCH_OPS_INLINE typename V::Register decode(const StoredLanes<V, S>& lanes) {
  if constexpr (std::is_same_v<S, typename V::Element> && !std::is_same_v<S, bool>) {
    return lanes;
  } else {
    return native::decode<typename V::Element, typename V::Register, S>(lanes);
  }
}

template <class V, class S>
TORCH_OPS_INLINE typename V::Register load_register(const S* p) {
  // NOLINTNEXTLINE(modernize-use-using): Clang ignores the attribute on an alias
  typedef StoredLanes<V, S> Unaligned __attribute__((aligned(1), may_alias));
  const StoredLanes<V, S> lanes = *reinterpret_cast<const Unaligned*>(p);
  return decode<V, S>(lanes);
}

template <class V, class S>
TORCH_OPS_INLINE void store_register(S* p, typename V::Register r) {
  // NOLINTNEXTLINE(modernize-use-using)
  typedef StoredLanes<V, S> Unaligned __attribute__((aligned(1), may_alias));
  StoredLanes<V, S> lanes;
  native::encode<typename V::Element, S>(r, lanes);
  *reinterpret_cast<Unaligned*>(p) = lanes;
}

template <class V, class S, int... R>
TORCH_OPS_INLINE V load_registers(const S* p, Indices<R...>) {
  return {{load_register<V>(p + R * V::kWidth)...}};
}

template <class V, class S>
TORCH_OPS_INLINE V load(const S* p) {
  if constexpr (std::is_arithmetic_v<V>) {
    return from_storage<V>(*p);
  } else {
    return load_registers<V>(p, typename V::Each{});
  }
}

template <class S, class E, IfScalar<E> = 0>
TORCH_OPS_INLINE void store(S* p, E x) {
  *p = to_storage<S>(x);
}

template <class S, class E, class L, int... R>
TORCH_OPS_INLINE void store(S* p, const Pack<E, L, R...>& v) {
  using V = Vector<E, L>;
  (store_register<V>(p + R * V::kWidth, v.reg[R]), ...);
}

// What the target has no instruction for goes through an array, one set bit of `lanes` at a time.
template <class S>
TORCH_OPS_OUTLINE void copy_lanes(S* to, int64_t to_step, const S* from, int64_t from_step,
                                  uint64_t lanes) {
  for (; lanes != 0; lanes &= lanes - 1) {
    const int k = __builtin_ctzll(lanes);
    to[k * to_step] = from[k * from_step];
  }
}

template <class V, class S>
TORCH_OPS_INLINE V load_by_lane(const S* p, int64_t step, uint64_t lanes) {
  S staged[V::Shape::count] = {};
  copy_lanes(staged, 1, p, step, lanes);
  return load<V>(staged);
}

template <class S, class V>
TORCH_OPS_INLINE void store_by_lane(S* p, int64_t step, const V& v, uint64_t lanes) {
  S staged[V::Shape::count];
  store(staged, v);
  copy_lanes(p, step, staged, 1, lanes);
}

template <class V, class S, class M, int... R>
TORCH_OPS_INLINE V load_registers(const S* p, const M& mask, Indices<R...>) {
  const auto* const stored = reinterpret_cast<const Stored<S>*>(p);
  return {{decode<V, S>(
      StoredLanes<V, S>(native::load_masked(address(stored, R * V::kWidth), mask.reg[R])))...}};
}

template <class V, class S>
TORCH_OPS_INLINE V load(const S* p, const MaskOf<V>& mask) {
  constexpr bool are_maskable_halves = native::kMaskedHalves && kHalfWidth<S> && V::kWidth == 16;
  if constexpr (kMaskable<V, S> || are_maskable_halves) {
    return load_registers<V>(p, mask_for<typename V::Element>(mask), typename V::Each{});
  } else {
    return all(mask) ? load<V>(p) : load_by_lane<V>(p, 1, lane_bits(mask));
  }
}

template <class S, class E, class L, int... R>
TORCH_OPS_INLINE void store(S* p, const Pack<E, L, R...>& v, const Mask<L>& mask) {
  using V = Vector<E, L>;
  // Masked stores are slow on AMD even when every lane is set.
  if (all(mask)) {
    store(p, v);
  } else if constexpr (kMaskable<V, S> && std::is_same_v<S, E>) {
    using M = native::Signed<typename V::Register>;
    const auto lanes = mask_for<E>(mask);
    (native::store_masked(address(p, R * V::kWidth), M(v.reg[R]), lanes.reg[R]), ...);
  } else {
    store_by_lane(p, 1, v, lane_bits(mask));
  }
}

// Lanes `From` of the registers laid end to end.
template <int... From, class R, int Count, int... I>
TORCH_OPS_INLINE R pick_lanes(const R (&registers)[Count], Indices<I...>) {
  constexpr int n = sizeof...(I);
  R picked = native::shuffle<(From < 2 * n ? From : I)...>(registers[0], registers[1]);
  if constexpr (Count > 2) {
    picked = native::shuffle<(From / n == 2 ? From - n : I)...>(picked, registers[2]);
  }
  if constexpr (Count > 3) {
    picked = native::shuffle<(From / n == 3 ? From - 2 * n : I)...>(picked, registers[3]);
  }
  return picked;
}

// Every second, third or fourth element.
template <class V, class S, int... K, int... I>
TORCH_OPS_INLINE typename V::Register load_every(const S* p, Indices<K...>, Indices<I...> each) {
  constexpr int n = V::kWidth;
  constexpr int step = sizeof...(K);
  // No load starts later than this, so that none goes past the last lane's element.
  constexpr int last = (step - 1) * (n - 1);
  const typename V::Register registers[] = {load_register<V>(p + (K * n < last ? K * n : last))...};
  return pick_lanes<(step * I < last ? step * I : (step - 1) * n + step * I - last)...>(registers,
                                                                                        each);
}

template <class V, class S, int... I>
TORCH_OPS_INLINE typename V::Register load_register(const S* p, int64_t step, Indices<I...> each) {
  constexpr int n = V::kWidth;
  if (__builtin_constant_p(step) && step == -1) {
    const auto forward = load_register<V>(p - (n - 1));
    return native::slice<n - 1, -1>(forward, forward, each);
  }
  if (__builtin_constant_p(step) && step == 2) return load_every<V>(p, Upto<2>{}, each);
  if (__builtin_constant_p(step) && step == 3) return load_every<V>(p, Upto<3>{}, each);
  if (__builtin_constant_p(step) && step == 4) return load_every<V>(p, Upto<4>{}, each);
  return decode<V, S>(StoredLanes<V, S>{reinterpret_cast<const Stored<S>*>(p)[I * step]...});
}

template <class V, class S, int... R>
TORCH_OPS_INLINE V load_steps(const S* p, int64_t step, Indices<R...>) {
  return {{load_register<V>(p + R * V::kWidth * step, step, Upto<V::kWidth>{})...}};
}

template <class V, class S>
TORCH_OPS_INLINE V load_strided(const S* p, int64_t step) {
  return step == 1 ? load<V>(p) : load_steps<V>(p, step, typename V::Each{});
}

template <class V, class S>
TORCH_OPS_INLINE V load_strided(const S* p, int64_t step, const MaskOf<V>& mask) {
  return all(mask) ? load_strided<V>(p, step) : load_by_lane<V>(p, step, lane_bits(mask));
}

template <class V, class S, int... I>
TORCH_OPS_INLINE void store_register(S* p, int64_t step, typename V::Register r,
                                     Indices<I...> each) {
  if (__builtin_constant_p(step) && step == -1) {
    return store_register<V>(p - (V::kWidth - 1), native::slice<V::kWidth - 1, -1>(r, r, each));
  }
  StoredLanes<V, S> lanes;
  native::encode<typename V::Element, S>(r, lanes);
  ((reinterpret_cast<Stored<S>*>(p)[I * step] = lanes[I]), ...);
}

template <class S, class E, class L, int... R>
TORCH_OPS_INLINE void store_strided(S* p, int64_t step, const Pack<E, L, R...>& v) {
  using V = Vector<E, L>;
  if (step == 1) return store(p, v);
  (store_register<V>(p + R * V::kWidth * step, step, v.reg[R], Upto<V::kWidth>{}), ...);
}

template <class S, class V>
TORCH_OPS_INLINE void store_strided(S* p, int64_t step, const V& v, const MaskOf<V>& mask) {
  if (all(mask)) return store_strided(p, step, v);
  store_by_lane(p, step, v, lane_bits(mask));
}

}  // namespace torch_ops::detail::simd
