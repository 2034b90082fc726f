// The functions of integers, the index maps of boundaries, and casts. All are total, because masked
// lanes hold arbitrary values: nothing traps, and overflow wraps.
#pragma once

#include "exponential.h"
#include "vector.h"

namespace torch_ops::detail::simd {

TORCH_OPS_INLINE int64_t abs(int64_t x) { return x < 0 ? -x : x; }
TORCH_OPS_INLINE int64_t sign(int64_t x) { return int64_t{x > 0} - int64_t{x < 0}; }
TORCH_OPS_INLINE int64_t minimum(int64_t a, int64_t b) { return a < b ? a : b; }
TORCH_OPS_INLINE int64_t maximum(int64_t a, int64_t b) { return a > b ? a : b; }
TORCH_OPS_INLINE int64_t fma(int64_t a, int64_t b, int64_t c) { return a * b + c; }

TORCH_OPS_INLINE int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return a * b;
  if (__builtin_constant_p(b) && b > 0 && (b & (b - 1)) == 0) return a >> __builtin_ctzll(b);
  return a / b - int64_t{a % b != 0 && (a ^ b) < 0};
}

TORCH_OPS_INLINE int64_t floor_mod(int64_t a, int64_t b) {
  return b == 0 ? 0 : a - floor_div(a, b) * b;
}

inline int64_t pow(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1, base *= base) {
    if ((bits & 1) != 0) result *= base;
  }
  return result;
}

TORCH_OPS_INLINE bool in_range(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(maximum(size, 0));
}

TORCH_OPS_INLINE int64_t clamp_index(int64_t index, int64_t size) {
  return maximum(minimum(index, maximum(size, 1) - 1), 0);
}

TORCH_OPS_COLD inline int64_t wrap_far(int64_t index, int64_t size) {
  return size > 0 ? floor_mod(index, size) : 0;
}

TORCH_OPS_INLINE int64_t wrap_index(int64_t index, int64_t size) {
  const int64_t near = index < 0 ? index + size : index < size ? index : index - size;
  return TORCH_OPS_LIKELY(in_range(near, size)) ? near : wrap_far(index, size);
}

TORCH_OPS_COLD inline int64_t reflect_far(int64_t index, int64_t size) {
  if (size <= 1) return 0;
  // Unsigned, so that neither the period nor the distance overflows.
  const uint64_t last = size - 1;
  const uint64_t phase = static_cast<uint64_t>(abs(index)) % (2 * last);
  return static_cast<int64_t>(phase <= last ? phase : 2 * last - phase);
}

// The edge cell is not repeated, as in PyTorch's "reflect" padding.
TORCH_OPS_INLINE int64_t reflect_index(int64_t index, int64_t size) {
  const int64_t near = size - 1 - abs(size - 1 - abs(index));
  return TORCH_OPS_LIKELY(in_range(near, size)) ? near : reflect_far(index, size);
}

template <class T, class From, IfScalar<From> = 0>
TORCH_OPS_INLINE T to_real(From x) {
  return static_cast<T>(x);
}

// Truncates. NaN and whatever is out of range give INT64_MIN.
template <class T, IfScalar<T> = 0>
TORCH_OPS_INLINE int64_t to_int(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return x > T{-0x1p63} && x < T{0x1p63} ? static_cast<int64_t>(x) : INT64_MIN;
  } else {
    return x;
  }
}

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
  if (!TORCH_OPS_LIKELY(all_fit<51>(a, b))) return by_lane<simd::floor_div>(a, b);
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
                                                     : by_lane<simd::wrap_index>(index, size);
}

template <class V>
TORCH_OPS_INLINE V reflect_index(V index, V size) {
  const V near = size - 1 - abs_integers(size - 1 - abs_integers(index));
  return TORCH_OPS_LIKELY(all(in_range(near, size))) ? near : by_lane<reflect_far>(index, size);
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
TORCH_OPS_BINARY(pow, by_lane<simd::pow>)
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
