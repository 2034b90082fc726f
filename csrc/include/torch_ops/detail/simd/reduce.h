// Reductions across lanes, in a fixed order, and totals for long sums.
#pragma once

#include "integers.h"
#include "math.h"

namespace torch_ops::detail::simd {
namespace native {

enum class Fold { kAdd, kMin, kMax };

template <Fold F, class V>
TORCH_OPS_INLINE V combine(V a, V b) {
  if constexpr (F == Fold::kAdd) {
    return a + b;
  } else if constexpr (std::is_integral_v<Element<V>>) {
    return F == Fold::kMin ? lesser(a, b) : greater(a, b);
  } else {
    return F == Fold::kMin ? minimum(a, b) : maximum(a, b);
  }
}

template <Fold F, int Distance, class V, int... I>
TORCH_OPS_INLINE Element<V> fold_lanes(V v, Indices<I...> each) {
  if constexpr (Distance == 0) {
    return v[0];
  } else {
    return fold_lanes<F, Distance / 2>(combine<F>(v, shuffle<(I ^ Distance)...>(v, v)), each);
  }
}

template <Fold F, class V, class... Rest>
TORCH_OPS_INLINE Element<V> fold(V first, Rest... rest) {
  ((first = combine<F>(first, rest)), ...);
  return fold_lanes<F, kLanes<V> / 2>(first, Upto<kLanes<V>>{});
}

}  // namespace native

template <class E, class L, int... R>
TORCH_OPS_INLINE E reduce_add(const Pack<E, L, R...>& v) {
  return native::fold<native::Fold::kAdd>(v.reg[R]...);
}
template <class E, class L, int... R>
TORCH_OPS_INLINE E reduce_min(const Pack<E, L, R...>& v) {
  return native::fold<native::Fold::kMin>(v.reg[R]...);
}
template <class E, class L, int... R>
TORCH_OPS_INLINE E reduce_max(const Pack<E, L, R...>& v) {
  return native::fold<native::Fold::kMax>(v.reg[R]...);
}

// A float64 total for each lane of V.
template <class V>
struct Wide {
  double total;

  TORCH_OPS_INLINE void add(V x) { total += x; }
  TORCH_OPS_INLINE V plus(V rest) const { return static_cast<V>(total + rest); }
};

template <class L, int... R>
struct Wide<Pack<double, L, R...>> {
  Floats<L> total;

  TORCH_OPS_INLINE void add(const Floats<L>& x) { total = total + x; }
  TORCH_OPS_INLINE Floats<L> plus(const Floats<L>& rest) const { return total + rest; }
};

template <class L, int... R>
struct Wide<Pack<float, L, R...>> {
  native::Doubles low[sizeof...(R)];
  native::Doubles high[sizeof...(R)];

  TORCH_OPS_INLINE void add(const Floats<L>& x) {
    ((low[R] += native::convert(native::To<double>{}, native::low_half(x.reg[R]))), ...);
    ((high[R] += native::convert(native::To<double>{}, native::high_half(x.reg[R]))), ...);
  }
  TORCH_OPS_INLINE Floats<L> plus(const Floats<L>& rest) const {
    Wide sum = *this;
    sum.add(rest);
    return {{native::join(native::convert(native::To<float>{}, sum.low[R]),
                          native::convert(native::To<float>{}, sum.high[R]))...}};
  }
};

// Adds the lanes to float64 totals in memory.
template <class L, int... R>
TORCH_OPS_INLINE void add_wide(double* totals, const Pack<float, L, R...>& x) {
  const auto add = [](double* place, native::Doubles terms) {
    native::Doubles sums;
    __builtin_memcpy(&sums, place, sizeof sums);
    sums += terms;
    __builtin_memcpy(place, &sums, sizeof sums);
  };
  constexpr int kHalf = Floats<L>::kWidth / 2;
  (add(totals + 2 * R * kHalf, native::convert(native::To<double>{}, native::low_half(x.reg[R]))),
   ...);
  (add(totals + (2 * R + 1) * kHalf,
       native::convert(native::To<double>{}, native::high_half(x.reg[R]))),
   ...);
}

}  // namespace torch_ops::detail::simd
