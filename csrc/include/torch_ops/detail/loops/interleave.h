// Stores of two to four vectors whose lanes alternate in memory, as in a tensor of shape [n, 3].
#pragma once

#include "../simd.h"

namespace torch_ops::detail::simd {

// The K-th register of the lanes of `members`, taken in turns.
template <int K, class R, int Count, int... I>
TORCH_OPS_INLINE R alternate(const R (&members)[Count], Indices<I...> each) {
  constexpr int n = sizeof...(I);
  return pick_lanes<((K * n + I) % Count * n + (K * n + I) / Count)...>(members, each);
}

template <bool Add, int R, class S, int... K, class... Vs>
TORCH_OPS_INLINE void interleave_register(S* p, Indices<K...>, const Vs&... vectors) {
  using V = std::common_type_t<Vs...>;
  constexpr int n = V::kWidth;
  const typename V::Register members[] = {vectors.reg[R]...};
  p += R * n * sizeof...(K);
  if constexpr (Add) {
    (store_register<V>(p + K * n, load_register<V>(p + K * n) + alternate<K>(members, Upto<n>{})),
     ...);
  } else {
    (store_register<V>(p + K * n, alternate<K>(members, Upto<n>{})), ...);
  }
}

template <class S, class E, class L, int... R, class... Rest>
TORCH_OPS_INLINE void store_interleaved(S* p, const Pack<E, L, R...>& first, const Rest&... rest) {
  (interleave_register<false, R>(p, Upto<1 + sizeof...(Rest)>{}, first, rest...), ...);
}

template <class S, class E, class L, int... R, class... Rest>
TORCH_OPS_INLINE void add_interleaved(S* p, const Pack<E, L, R...>& first, const Rest&... rest) {
  (interleave_register<true, R>(p, Upto<1 + sizeof...(Rest)>{}, first, rest...), ...);
}

}  // namespace torch_ops::detail::simd
