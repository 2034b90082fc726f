// Loads and stores at offsets that differ between lanes. A masked lane's address is never touched.
#pragma once

#include "memory.h"

namespace torch_ops::detail::simd {

// A vector's lanes in memory, where a loop can index them.
template <class E, int Count>
struct Spilled {
  alignas(kRegisterBytes) E at[Count];

  template <class V>
  TORCH_OPS_INLINE explicit Spilled(const V& v) {
    store(at, v);
    asm("" : "+m"(at));
  }
};

template <class V, class S, class M, int... R>
TORCH_OPS_INLINE V gather_registers(const S* p, const IntsOf<V>& at, const M& mask, Indices<R...>) {
  using Lanes = StoredLanes<V, S>;
  if constexpr (sizeof(S) == 4) {
    return {{decode<V, S>(
        Lanes(native::gather_masked(p, at.reg[2 * R], at.reg[2 * R + 1], mask.reg[R])))...}};
  } else {
    return {{decode<V, S>(Lanes(native::gather_masked(p, at.reg[R], mask.reg[R])))...}};
  }
}

template <class S>
TORCH_OPS_OUTLINE void gather_lanes(S* to, const S* p, const int64_t* offsets, uint64_t lanes) {
  for (; lanes != 0; lanes &= lanes - 1) {
    const int k = __builtin_ctzll(lanes);
    to[k] = p[offsets[k]];
  }
}

template <class V, int First, class S, int... I>
TORCH_OPS_INLINE typename V::Register pick_register(const S* p, const IntsOf<V>& at,
                                                    Indices<I...>) {
  constexpr int n = IntsOf<V>::kWidth;
  const auto* elements = reinterpret_cast<const Stored<S>*>(p);
  return decode<V, S>(StoredLanes<V, S>{elements[at.reg[(First + I) / n][I % n]]...});
}

template <class V, class S, int... R>
TORCH_OPS_INLINE V pick_registers(const S* p, const IntsOf<V>& at, Indices<R...>) {
  return {{pick_register<V, R * V::kWidth>(p, at, Upto<V::kWidth>{})...}};
}

// For the edges of a loop, where the shortest code is best.
template <class V, class S>
TORCH_OPS_INLINE V gather_rarely(const S* p, const IntsOf<V>& offsets, const MaskOf<V>& mask) {
  if constexpr (kMaskable<V, S>) {
    return gather_registers<V>(p, offsets, mask_for<typename V::Element>(mask), typename V::Each{});
  } else {
    S staged[V::Shape::count] = {};
    gather_lanes(staged, p, Spilled<int64_t, V::Shape::count>(offsets).at, lane_bits(mask));
    return load<V>(staged);
  }
}

// Plain loads beat the gather instructions of AMD's CPUs, and of Intel's under recent microcode.
template <class V, class S>
TORCH_OPS_INLINE V gather(const S* p, const IntsOf<V>& offsets, const MaskOf<V>& mask) {
  if (!TORCH_OPS_LIKELY(all(mask))) return gather_rarely<V>(p, offsets, mask);
  return pick_registers<V>(p, offsets, typename V::Each{});
}

// Lane by lane in order: the last of equal offsets wins, or each one adds.
template <bool Add, class S>
TORCH_OPS_OUTLINE void scatter_lanes(S* p, const int64_t* at, const S* values, uint64_t lanes) {
  for (; lanes != 0; lanes &= lanes - 1) {
    const int k = __builtin_ctzll(lanes);
    if constexpr (Add) {
      p[at[k]] += values[k];
    } else {
      p[at[k]] = values[k];
    }
  }
}

template <class S, class V>
TORCH_OPS_INLINE void scatter(S* p, const IntsOf<V>& offsets, const V& v, const MaskOf<V>& mask) {
  constexpr int n = V::Shape::count;
  scatter_lanes<false>(p, Spilled<int64_t, n>(offsets).at, Spilled<S, n>(v).at, lane_bits(mask));
}

// A NaN wins, and stays.
template <bool IsMax, class S, class V>
TORCH_OPS_INLINE void scatter_extreme(S* p, const IntsOf<V>& offsets, const V& v,
                                      const MaskOf<V>& mask) {
  const Spilled<int64_t, V::Shape::count> places(offsets);
  const Spilled<S, V::Shape::count> values(v);
  for (uint64_t lanes = lane_bits(mask); lanes != 0; lanes &= lanes - 1) {
    const int k = __builtin_ctzll(lanes);
    S& best = p[places.at[k]];
    const S value = values.at[k];
    if ((IsMax ? value > best : value < best) || value != value) best = value;
  }
}

template <class S, class Offsets, int... K>
TORCH_OPS_INLINE void add_each(S* p, const Offsets& at, const S* values, Indices<K...>) {
  ((p[at.reg[K / Offsets::kWidth][K % Offsets::kWidth]] += values[K]), ...);
}

template <class S, class V>
TORCH_OPS_INLINE void scatter_add(S* p, const IntsOf<V>& offsets, const V& v,
                                  const MaskOf<V>& mask) {
  constexpr int n = V::Shape::count;
  const Spilled<S, n> values(v);
  if (TORCH_OPS_LIKELY(all(mask))) return add_each(p, offsets, values.at, Upto<n>{});
  scatter_lanes<true>(p, Spilled<int64_t, n>(offsets).at, values.at, lane_bits(mask));
}

template <class V, int64_t (*Fold)(int64_t, int64_t), class S>
TORCH_OPS_OUTLINE V load_across_edge(const S* row, int64_t first, int64_t size, uint64_t lanes,
                                     V v) {
  using L = typename V::Shape;
  for (; lanes != 0; lanes &= lanes - 1) {
    const int k = __builtin_ctzll(lanes);
    const V element = splat<L>(load<typename V::Element>(row + Fold(first + k, size)));
    v = select(lanes_within<L>(-k, 1), element, v);
  }
  return v;
}

// row[Fold(first + lane, size)]. The lanes that the boundary leaves alone are read together.
template <class V, int64_t (*Fold)(int64_t, int64_t), class S>
TORCH_OPS_INLINE V load_folded(const S* row, int64_t first, int64_t size, const MaskOf<V>& mask) {
  const MaskOf<V> inside = lanes_within<typename V::Shape>(first, size);
  V v = load<V>(address(row, first), mask & inside);
  uint64_t rest = lane_bits(mask & !inside);
  constexpr int64_t (*kWrap)(int64_t, int64_t) = wrap_index;
  if (kMaskable<V, S> && Fold == kWrap) {
    // So are those that wrap round once.
    const int64_t around = first < 0 ? first + size : first - size;
    const MaskOf<V> wrapped = mask & lanes_within<typename V::Shape>(around, size);
    if (rest != 0) v = select(wrapped, load<V>(address(row, around), wrapped), v);
    rest &= ~lane_bits(wrapped);
  }
  return TORCH_OPS_LIKELY(rest == 0) ? v : load_across_edge<V, Fold>(row, first, size, rest, v);
}

}  // namespace torch_ops::detail::simd
