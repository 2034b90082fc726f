// The vector forms of detail/integers.h: integer functions, the index maps of boundaries, and
// casts.
#pragma once

#include <torch_ops/detail/integers.h>

#include "exponential.h"
#include "vector.h"

namespace torch_ops::detail::simd {

TORCH_OPS_USING_INTEGERS;

namespace native {

using Integers = Register<int64_t>;
using Doubles = Register<double>;

template <int64_t (*Function)(int64_t, int64_t)>
TORCH_OPS_OUTLINE Integers by_lane(Integers a, Integers b) {
  for (int k = 0; k < kLanes<Integers>; ++k) a[k] = Function(a[k], b[k]);
  return a;
}

// Whether every lane fits in a signed integer of `Width` bits.
template <int Width, class... V>
TORCH_OPS_INLINE bool all_fit(V... v) {
  return all(((Bits<V>(v + (int64_t{1} << (Width - 1))) | ...) >> Width) == 0);
}

// Exact conversions for integers of at most 52 bits, which few targets have as instructions.
template <class V>
TORCH_OPS_INLINE Doubles small_to_real(V v) {
  return Doubles(v + V(fill<Doubles>(kShifter<Doubles>))) - kShifter<Doubles>;
}
template <class V>
TORCH_OPS_INLINE Integers small_to_int(V whole) {
  return Integers(whole + kShifter<V>) - Integers(fill<V>(kShifter<V>));
}

// No target divides integer lanes, but the quotient of small ones floors correctly as a double.
template <class V>
TORCH_OPS_INLINE V floor_div_integers(V a, V b) {
  if (!TORCH_OPS_LIKELY(all_fit<51>(a, b))) return by_lane<integers::floor_div>(a, b);
  return small_to_int(floor(small_to_real(a) / small_to_real(b))) & V(b != 0);
}

template <class V>
TORCH_OPS_INLINE V abs_integers(V x) {
  return blend(x < 0, -x, x);
}

template <class V>
TORCH_OPS_INLINE V in_range(V index, V size) {
  // An unsigned comparison, in the signed form that every target has.
  return V((index ^ INT64_MIN) < ((size & V(size > 0)) ^ INT64_MIN));
}

template <class V>
TORCH_OPS_INLINE V wrap_index(V index, V size) {
  const V near = blend(index < 0, index + size, blend(index < size, index, index - size));
  return TORCH_OPS_LIKELY(all(in_range(near, size))) ? near
                                                     : by_lane<integers::wrap_index>(index, size);
}

template <class V>
TORCH_OPS_INLINE V reflect_index(V index, V size) {
  const V near = size - 1 - abs_integers(size - 1 - abs_integers(index));
  return TORCH_OPS_LIKELY(all(in_range(near, size))) ? near
                                                     : by_lane<integers::reflect_far>(index, size);
}

template <class V>
TORCH_OPS_INLINE V clamp_index(V index, V size) {
  return lesser(greater(index, V{}), (size - 1) & V(size > 0));
}

}  // namespace native

template <class L, int... R>
using IntPack = Pack<int64_t, L, R...>;

template <class L, int... R>
TORCH_OPS_INLINE Ints<L> abs(const IntPack<L, R...>& x) {
  return {{native::abs_integers(x.reg[R])...}};
}
template <class L, int... R>
TORCH_OPS_INLINE Ints<L> sign(const IntPack<L, R...>& x) {
  return {{native::Integers((x.reg[R] < 0) - (x.reg[R] > 0))...}};
}

template <class L, int... R>
TORCH_OPS_INLINE Ints<L> mix(const IntPack<L, R...>& x) {
  return {{native::Integers(integers::mixed(native::Bits<native::Integers>(x.reg[R])))...}};
}
template <class L, int... R>
TORCH_OPS_INLINE Ints<L> top_bits(const IntPack<L, R...>& x) {
  return {{native::Integers(native::Bits<native::Integers>(x.reg[R]) >> 40)...}};
}

#define TORCH_OPS_BINARY(name, function)                                                \
  template <class L, int... R>                                                          \
  TORCH_OPS_INLINE Ints<L> name(const IntPack<L, R...>& a, const IntPack<L, R...>& b) { \
    return {{native::function(a.reg[R], b.reg[R])...}};                                 \
  }
#define TORCH_OPS_INDEX_MAP(name)                                     \
  TORCH_OPS_BINARY(name, name)                                        \
  template <class L>                                                  \
  TORCH_OPS_INLINE Ints<L> name(const Ints<L>& index, int64_t size) { \
    return name(index, splat<L>(size));                               \
  }
TORCH_OPS_BINARY(minimum, lesser)
TORCH_OPS_BINARY(maximum, greater)
TORCH_OPS_BINARY(floor_div, floor_div_integers)
TORCH_OPS_BINARY(pow, by_lane<integers::pow>)
TORCH_OPS_INDEX_MAP(wrap_index)
TORCH_OPS_INDEX_MAP(reflect_index)
TORCH_OPS_INDEX_MAP(clamp_index)
#undef TORCH_OPS_INDEX_MAP
#undef TORCH_OPS_BINARY

template <class L, int... R>
TORCH_OPS_INLINE Ints<L> floor_mod(const IntPack<L, R...>& a, const IntPack<L, R...>& b) {
  return (a - floor_div(a, b) * b) & Ints<L>{{native::Integers(b.reg[R] != 0)...}};
}

template <class L>
TORCH_OPS_INLINE Ints<L> fma(const Ints<L>& a, const Ints<L>& b, const Ints<L>& c) {
  return a * b + c;
}

template <class L, int... R>
TORCH_OPS_INLINE Mask<L> in_range(const IntPack<L, R...>& index, const IntPack<L, R...>& size) {
  return narrow(Ints<L>{{native::in_range(index.reg[R], size.reg[R])...}});
}
template <class L>
TORCH_OPS_INLINE Mask<L> in_range(const Ints<L>& index, int64_t size) {
  return in_range(index, splat<L>(size));
}

namespace native {

// The general casts take and give registers, so that their callers' vectors stay out of memory.
template <class T, class V>
TORCH_OPS_COLD Raw<T, kLanes<V>> large_to_real(V v) {
  return __builtin_convertvector(v, Raw<T, kLanes<V>>);
}

template <class V>
TORCH_OPS_COLD Integers large_to_int(V x, int first) {
  Integers result{};
  for (int k = 0; k < kLanes<Integers>; ++k) result[k] = to_int(x[first + k]);
  return result;
}

template <class V>
TORCH_OPS_INLINE Register<float> to_floats(V low, V high) {
  if (TORCH_OPS_LIKELY(all_fit<32>(low, high))) {
    return convert(To<float>{}, low_words(low, high));
  }
  return join(large_to_real<float>(low), large_to_real<float>(high));
}

template <class V>
TORCH_OPS_INLINE Doubles to_doubles(V v) {
  return TORCH_OPS_LIKELY(all_fit<51>(v)) ? small_to_real(v) : large_to_real<double>(v);
}

}  // namespace native

template <class L, int... R>
TORCH_OPS_INLINE Floats<L> to_floats(const Ints<L>& v, Indices<R...>) {
  if constexpr (kNarrow<L>) {
    return {{native::to_floats(v.reg[2 * R], v.reg[2 * R + 1])...}};
  } else {
    return {{native::to_doubles(v.reg[R])...}};
  }
}

template <class T, class E, class L>
TORCH_OPS_INLINE Vector<T, L> to_real(const Vector<E, L>& v) {
  if constexpr (std::is_same_v<E, bool>) {
    return select(v, splat<L>(T{1}), Floats<L>{});
  } else if constexpr (std::is_same_v<E, int64_t>) {
    return to_floats<L>(v, typename Floats<L>::Each{});
  } else {
    return v;
  }
}

template <class L, int... R, int... W>
TORCH_OPS_INLINE Ints<L> truncate(const Floats<L>& x, Indices<R...>, Indices<W...>) {
  using namespace native;
  constexpr int split = kNarrow<L> ? 2 : 1;
  if (!TORCH_OPS_LIKELY(native::all(((native::abs(x.reg[R]) < 0x1p31F) & ...)))) {
    return {{large_to_int(x.reg[W / split], W % split * kLanes<Integers>)...}};
  }
  if constexpr (kNarrow<L>) {
    return widen(Mask<L>{{convert(To<int32_t>{}, x.reg[R])...}});
  } else {
    return {{convert(To<int64_t>{}, convert(To<int32_t>{}, x.reg[R]))...}};
  }
}

template <class E, class L>
TORCH_OPS_INLINE Ints<L> to_int(const Vector<E, L>& v) {
  if constexpr (std::is_same_v<E, bool>) {
    return -widen(v);
  } else if constexpr (std::is_same_v<E, int64_t>) {
    return v;
  } else {
    return truncate<L>(v, typename Floats<L>::Each{}, typename Ints<L>::Each{});
  }
}

}  // namespace torch_ops::detail::simd
