// Vectors of floats, integers and booleans with one count of lanes, and their operators.
//
// A vector is an array of native registers, because GCC compares and selects wider vector types one
// lane at a time. Functions expand a pack of register numbers, which compiles faster than a loop.
#pragma once

#include "native.h"

namespace torch_ops::detail::simd {

template <class T, int Registers = 1>
struct Lanes {
  using Real = T;
  static constexpr int count = Registers * kRegisterBytes / sizeof(T);
  static_assert(count <= 64, "a mask must fit in 64 bits");
};

// A boolean lane is as wide as a real one, so that it selects without conversion.
template <class E, class L>
using RegisterOf =
    std::conditional_t<std::is_same_v<E, bool>, native::Signed<native::Register<typename L::Real>>,
                       native::Register<std::conditional_t<sizeof(E) == 1, char, E>>>;
template <class E, class L>
struct RegisterNumbers {  // a struct, or Clang would try to deduce from the sequence
  using type = Upto<L::count / native::kLanes<RegisterOf<E, L>>>;
};

template <class E, class L, class Numbers = typename RegisterNumbers<E, L>::type>
struct Vector {
  using Element = E;
  using Shape = L;
  using Register = RegisterOf<E, L>;
  using Each = Numbers;
  static constexpr int kWidth = native::kLanes<Register>;
  Register reg[Numbers::size()];
};

template <class L>
using Floats = Vector<typename L::Real, L>;
template <class L>
using Ints = Vector<int64_t, L>;
template <class L>
using Mask = Vector<bool, L>;

// A vector as a parameter, from which the register numbers R are deduced.
template <class E, class L, int... R>
using Pack = Vector<E, L, Indices<R...>>;

template <class T>
using IfReal = std::enable_if_t<std::is_floating_point_v<T>, int>;
template <class T>
using IfScalar = std::enable_if_t<std::is_arithmetic_v<T>, int>;

// Whether an integer takes two registers where a real or a boolean takes one.
template <class L>
inline constexpr bool kNarrow = sizeof(typename L::Real) == 4;

// Sign-extends lanes of 32 bits. On a true mask this gives -1.
template <class L, int... R>
TORCH_OPS_INLINE Ints<L> widen(const Mask<L>& m, Indices<R...>) {
  if constexpr (kNarrow<L>) {
    using namespace native;
    return {{convert(To<int64_t>{}, R % 2 ? high_half(m.reg[R / 2]) : low_half(m.reg[R / 2]))...}};
  } else {
    return {{m.reg[R]...}};
  }
}
template <class L>
TORCH_OPS_INLINE Ints<L> widen(const Mask<L>& m) {
  return widen<L>(m, typename Ints<L>::Each{});
}

// The inverse of widen: keeps the low bits.
template <class L, int... R>
TORCH_OPS_INLINE Mask<L> narrow(const Ints<L>& v, Indices<R...>) {
  if constexpr (kNarrow<L>) {
    return {{native::low_words(v.reg[2 * R], v.reg[2 * R + 1])...}};
  } else {
    return {{v.reg[R]...}};
  }
}
template <class L>
TORCH_OPS_INLINE Mask<L> narrow(const Ints<L>& v) {
  return narrow<L>(v, typename Mask<L>::Each{});
}

// The mask in lanes as wide as those of E.
template <class E, class L>
TORCH_OPS_INLINE auto mask_for(const Mask<L>& m) {
  if constexpr (std::is_same_v<E, int64_t>) {
    return widen(m);
  } else {
    return m;
  }
}

template <class V, int... R>
TORCH_OPS_INLINE V repeat(typename V::Register r, Indices<R...>) {
  return {{(static_cast<void>(R), r)...}};
}

template <class L, class T, IfScalar<T> = 0>
TORCH_OPS_INLINE auto splat(T x) {
  if constexpr (std::is_same_v<T, bool>) {
    using V = Mask<L>;
    return repeat<V>(native::fill<typename V::Register>(-int{x}), typename V::Each{});
  } else {
    using V = std::conditional_t<std::is_integral_v<T>, Ints<L>, Floats<L>>;
    return repeat<V>(native::fill<typename V::Register>(x), typename V::Each{});
  }
}

template <class L, int... R>
TORCH_OPS_INLINE Ints<L> ramp(int64_t base, int64_t step, Indices<R...>) {
  constexpr int n = Ints<L>::kWidth;
  const auto first = native::iota<native::Register<int64_t>>(Upto<n>{});
  return {{(base + (first + R * n) * step)...}};
}
template <class L>
TORCH_OPS_INLINE Ints<L> ramp(int64_t base, int64_t step) {
  return ramp<L>(base, step, typename Ints<L>::Each{});
}

#define TORCH_OPS_OPERATOR(op)                                               \
  template <class E, class L, int... R>                                      \
  TORCH_OPS_INLINE Pack<E, L, R...> operator op(const Pack<E, L, R...>& a,   \
                                                const Pack<E, L, R...>& b) { \
    return {{(a.reg[R] op b.reg[R])...}};                                    \
  }
TORCH_OPS_OPERATOR(+)
TORCH_OPS_OPERATOR(-)
TORCH_OPS_OPERATOR(*)
TORCH_OPS_OPERATOR(/)
TORCH_OPS_OPERATOR(&)
TORCH_OPS_OPERATOR(|)
TORCH_OPS_OPERATOR(^)
#undef TORCH_OPS_OPERATOR

#define TORCH_OPS_COMPARISON(op)                                                               \
  template <class E, class L, int... R>                                                        \
  TORCH_OPS_INLINE Mask<L> operator op(const Pack<E, L, R...>& a, const Pack<E, L, R...>& b) { \
    using M = native::Signed<RegisterOf<E, L>>;                                                \
    if constexpr (std::is_same_v<E, int64_t>) {                                                \
      return narrow(Ints<L>{{M(a.reg[R] op b.reg[R])...}});                                    \
    } else {                                                                                   \
      return {{native::opaque(M(a.reg[R] op b.reg[R]))...}};                                   \
    }                                                                                          \
  }
TORCH_OPS_COMPARISON(<)
TORCH_OPS_COMPARISON(<=)
TORCH_OPS_COMPARISON(==)
TORCH_OPS_COMPARISON(!=)
#undef TORCH_OPS_COMPARISON

template <class E, class L, int... R>
TORCH_OPS_INLINE Pack<E, L, R...> operator-(const Pack<E, L, R...>& a) {
  return {{-a.reg[R]...}};
}
template <class E, class L, int... R>
TORCH_OPS_INLINE Pack<E, L, R...> operator~(const Pack<E, L, R...>& a) {
  return {{~a.reg[R]...}};
}
template <class L, int... R>
TORCH_OPS_INLINE Mask<L> operator!(const Pack<bool, L, R...>& a) {
  return {{~a.reg[R]...}};
}

template <class E, class L, int... R>
TORCH_OPS_INLINE Pack<E, L, R...> select(const Mask<L>& c, const Pack<E, L, R...>& a,
                                         const Pack<E, L, R...>& b) {
  const auto mask = mask_for<E>(c);
  return {{native::blend(mask.reg[R], a.reg[R], b.reg[R])...}};
}
template <class E, class L, int... R>
TORCH_OPS_INLINE Pack<E, L, R...> select(bool c, const Pack<E, L, R...>& a,
                                         const Pack<E, L, R...>& b) {
  return {{(c ? a.reg[R] : b.reg[R])...}};
}
template <class T, IfScalar<T> = 0>
TORCH_OPS_INLINE T select(bool c, T a, T b) {
  return c ? a : b;
}

// Bit k is set if lane k is.
template <class L, int... R>
TORCH_OPS_INLINE uint64_t lane_bits(const Pack<bool, L, R...>& m) {
  return ((uint64_t{native::lane_bits(m.reg[R])} << (R * Mask<L>::kWidth)) | ...);
}

namespace native {
template <class M>
TORCH_OPS_INLINE bool any(M mask) {
  return lane_bits(Signed<M>(mask)) != 0;
}
template <class M>
TORCH_OPS_INLINE bool all(M mask) {
  return lane_bits(Signed<M>(mask)) == (1U << kLanes<M>)-1;
}
}  // namespace native

template <class L, int... R>
TORCH_OPS_INLINE bool any(const Pack<bool, L, R...>& m) {
  return native::any((m.reg[R] | ...));
}
template <class L, int... R>
TORCH_OPS_INLINE bool all(const Pack<bool, L, R...>& m) {
  return native::all((m.reg[R] & ...));
}

// The first lane that is set. There must be one.
template <class L>
TORCH_OPS_INLINE int first_lane(const Mask<L>& m) {
  return __builtin_ctzll(lane_bits(m));
}

template <class E, class L, int... R>
TORCH_OPS_INLINE E lane(const Pack<E, L, R...>& v, int k) {
  // Indexing a copy leaves the vector itself in registers.
  const RegisterOf<E, L> copy[] = {v.reg[R]...};
  constexpr unsigned n = Vector<E, L>::kWidth;
  return static_cast<E>(copy[k / n][k % n]);
}

// How many lanes have base + lane < bound, without wrapping.
template <class L>
TORCH_OPS_INLINE int32_t count_below(int64_t base, int64_t bound) {
  const uint64_t gap = bound > base ? static_cast<uint64_t>(bound) - base : 0;
  return gap < L::count ? static_cast<int32_t>(gap) : L::count;
}

// The `count` lanes from `first` on.
template <class L, int... R, int... I>
TORCH_OPS_INLINE Mask<L> run_of_lanes(int32_t first, int32_t count, Indices<R...>, Indices<I...>) {
  // Compared as 32-bit words, two to a lane of doubles, since SSE2 has no wider comparison. With
  // INT32_MIN as the origin, the lanes before the first wrap round to the largest numbers.
  const native::Register<int32_t> lanes{(INT32_MIN + I / (kNarrow<L> ? 1 : 2))...};
  using M = typename Mask<L>::Register;
  return {{M(lanes + R * Mask<L>::kWidth - first < INT32_MIN + count)...}};
}

// base + lane < bound
template <class L>
TORCH_OPS_INLINE Mask<L> lanes_below(int64_t base, int64_t bound) {
  return run_of_lanes<L>(0, count_below<L>(base, bound), typename Mask<L>::Each{},
                         Upto<kRegisterBytes / 4>{});
}

// 0 <= base + lane < size
template <class L>
TORCH_OPS_INLINE Mask<L> lanes_within(int64_t base, int64_t size) {
  const int32_t first = count_below<L>(base, 0);
  return run_of_lanes<L>(first, count_below<L>(base, size > 0 ? size : 0) - first,
                         typename Mask<L>::Each{}, Upto<kRegisterBytes / 4>{});
}

}  // namespace torch_ops::detail::simd
