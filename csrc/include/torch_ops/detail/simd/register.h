// One native register, and the portable form of each instruction that the compilers' vector
// extensions cannot spell. x86.h and neon.h overload those for the registers that they have.
#pragma once

#include <stdint.h>

#include <type_traits>
#include <utility>

#define TORCH_OPS_INLINE inline __attribute__((always_inline))
// For code that is too long to repeat at each use within a build's second.
#define TORCH_OPS_OUTLINE __attribute__((noinline))
#define TORCH_OPS_COLD __attribute__((noinline, cold))
#define TORCH_OPS_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), 1)

#if defined(__AVX512F__) && defined(__AVX512DQ__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define TORCH_OPS_AVX512 1
#endif
#if defined(__AVX2__) && defined(__FMA__)
#define TORCH_OPS_AVX2 1
#endif

// Tests set this to run the logic of a width that the machine lacks.
#ifndef TORCH_OPS_REGISTER_BYTES
#if defined(TORCH_OPS_AVX512)
#define TORCH_OPS_REGISTER_BYTES 64
#elif defined(TORCH_OPS_AVX2)
#define TORCH_OPS_REGISTER_BYTES 32
#else
#define TORCH_OPS_REGISTER_BYTES 16
#endif
#endif

namespace torch_ops::detail::simd {

inline constexpr int kRegisterBytes = TORCH_OPS_REGISTER_BYTES;

#if defined(TORCH_OPS_AVX2) || defined(__aarch64__)
inline constexpr bool kFused = true;
#else
inline constexpr bool kFused = false;
#endif

template <int... I>
using Indices = std::integer_sequence<int, I...>;
template <int N>
using Upto = std::make_integer_sequence<int, N>;

namespace native {

template <class E, int N>
struct RawOf {
  typedef E type __attribute__((vector_size(N * sizeof(E))));  // NOLINT(modernize-use-using)
};
template <class E, int N>
using Raw = typename RawOf<E, N>::type;
template <class E>
using Register = Raw<E, kRegisterBytes / sizeof(E)>;

template <class V>
using Element = std::decay_t<decltype(std::declval<V>()[0])>;
template <class V>
inline constexpr int kLanes = sizeof(V) / sizeof(Element<V>);
template <class V>
inline constexpr bool kSingle = sizeof(Element<V>) == 4;

// A comparison's result: each lane is all ones or all zeros.
template <class V>
using Signed = Raw<std::conditional_t<kSingle<V>, int32_t, int64_t>, kLanes<V>>;
template <class V>
using Bits = Raw<std::conditional_t<kSingle<V>, uint32_t, uint64_t>, kLanes<V>>;

template <class V>
TORCH_OPS_INLINE V fill(Element<V> x) {
  return x - V{};  // adding would lose the sign of -0.0
}

template <class V, int... I>
TORCH_OPS_INLINE V iota(Indices<I...>) {
  return V{I...};
}

// Hides that a mask came from a comparison. GCC 12 would merge `&` and `|` of such masks into a
// choice between 64-bit lanes, and then crash because SSE2 has no instruction for it.
template <class M>
TORCH_OPS_INLINE M opaque(M mask) {
#if defined(__x86_64__) && !defined(__SSE4_2__) && !defined(__clang__)
  asm("" : "+x"(mask));
#endif
  return mask;
}

template <class M, class V>
TORCH_OPS_INLINE V blend(M mask, V a, V b) {
#ifdef TORCH_OPS_AVX2
  return Signed<V>(mask) < 0 ? a : b;
#else
  return V((Bits<V>(mask) & Bits<V>(a)) | (~Bits<V>(mask) & Bits<V>(b)));
#endif
}

// Lanes I of a followed by b.
template <int... I, class V>
TORCH_OPS_INLINE Raw<Element<V>, sizeof...(I)> shuffle(V a, V b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, I...);
#else
  constexpr int n = kLanes<V>;
  if constexpr (sizeof...(I) == n && sizeof(Element<V>) >= 4) {
    return __builtin_shuffle(a, b, Signed<V>{I...});
  } else {
    return Raw<Element<V>, sizeof...(I)>{(I < n ? a[I % n] : b[I % n])...};
  }
#endif
}

// Lanes First, First + Step, ... of a followed by b.
template <int First, int Step, class V, int... I>
TORCH_OPS_INLINE auto slice(V a, V b, Indices<I...>) {
  return shuffle<(First + Step * I)...>(a, b);
}

template <class V>
TORCH_OPS_INLINE auto low_half(V v) {
  return slice<0, 1>(v, v, Upto<kLanes<V> / 2>{});
}

template <class V>
TORCH_OPS_INLINE auto high_half(V v) {
  return slice<kLanes<V> / 2, 1>(v, v, Upto<kLanes<V> / 2>{});
}

// The low 32 bits of each lane of a, then of b.
template <class V>
TORCH_OPS_INLINE auto low_words(V a, V b) {
  using Words = Raw<int32_t, 2 * kLanes<V>>;
  return slice<0, 2>(Words(a), Words(b), Upto<kLanes<Words>>{});
}

template <class V>
TORCH_OPS_INLINE auto join(V low, V high) {
  return slice<0, 1>(low, high, Upto<2 * kLanes<V>>{});
}

// Selects a conversion's overload by its result.
template <class E>
struct To {};

template <class E, class V>
TORCH_OPS_INLINE Raw<E, kLanes<V>> convert(To<E>, const V& v) {
  return __builtin_convertvector(v, Raw<E, kLanes<V>>);
}

// Bit k is set if lane k is.
template <class M>
TORCH_OPS_INLINE uint32_t lane_bits(M mask) {
  uint32_t bits = 0;
  for (int k = 0; k < kLanes<M>; ++k) bits |= static_cast<uint32_t>(mask[k]) & (1U << k);
  return bits;
}

template <class V>
TORCH_OPS_INLINE V fused(V a, V b, V c) {
  if constexpr (kFused) {
    for (int k = 0; k < kLanes<V>; ++k) {
      c[k] = kSingle<V> ? __builtin_fmaf(a[k], b[k], c[k]) : __builtin_fma(a[k], b[k], c[k]);
    }
    return c;
  } else {
    return a * b + c;
  }
}

template <class V>
TORCH_OPS_INLINE V sqrt(V x) {
  for (int k = 0; k < kLanes<V>; ++k) x[k] = __builtin_sqrt(x[k]);
  return x;
}

// These two give b if either is NaN.
template <class V>
TORCH_OPS_INLINE V lesser(V a, V b) {
  return blend(a < b, a, b);
}
template <class V>
TORCH_OPS_INLINE V greater(V a, V b) {
  return blend(a > b, a, b);
}

template <class V>
inline constexpr int kMantissaBits = kSingle<V> ? 23 : 52;
template <class V>
inline constexpr int kExponentBias = kSingle<V> ? 127 : 1023;
// From here up every number is an integer.
template <class V>
inline constexpr Element<V> kIntegral = kSingle<V> ? 0x1p23 : 0x1p52;

template <class V>
TORCH_OPS_INLINE V abs(V x) {
  return V(Bits<V>(x) & ~Bits<V>(fill<V>(-0.0)));
}

// x, negated where `source` has its sign bit set.
template <class V>
TORCH_OPS_INLINE V flip_sign(V x, V source) {
  return V(Bits<V>(x) ^ (Bits<V>(source) & Bits<V>(fill<V>(-0.0))));
}

template <class V>
TORCH_OPS_INLINE V round(V x) {
  const V size = abs(x);
  return blend(size < kIntegral<V>, flip_sign((size + kIntegral<V>)-kIntegral<V>, x), x);
}

template <class V>
TORCH_OPS_INLINE V floor(V x) {
  const V nearest = round(x);
  return blend(nearest > x, nearest - 1, nearest);
}

template <class V>
TORCH_OPS_INLINE V ceil(V x) {
  return -floor(-x);
}

// x * 2^n, rounded once. The low bits of `biased` hold n plus twice the exponent's bias.
template <class V>
TORCH_OPS_INLINE V scale(V x, V /*n*/, V biased) {
  // Two factors, since 2^n itself may be out of range.
  const Bits<V> first = Bits<V>(biased) >> 1 << kMantissaBits<V>;
  return x * V(first) * V((Bits<V>(biased) << kMantissaBits<V>)-first);
}

template <class H>
TORCH_OPS_INLINE Raw<float, kLanes<H>> from_half(H halves) {
  using V = Raw<float, kLanes<H>>;
  const Bits<V> bits = __builtin_convertvector(halves, Bits<V>);
  const Bits<V> shifted = (bits & 0x7fff) << 13;
  const V normal = V(shifted + (112U << 23));
  const V subnormal = V(shifted + (113U << 23)) - 0x1p-14F;
  const V finite = blend(normal < 0x1p-14F, subnormal, normal);
  return flip_sign(blend(normal >= 0x1p16F, V(shifted | 0x7f800000), finite), V(bits << 16));
}

template <class V>
TORCH_OPS_INLINE Raw<uint16_t, kLanes<V>> to_half(V x) {
  const V size = lesser(fill<V>(0x1p16F), abs(x));
  const Bits<V> bits = Bits<V>(size);
  const Bits<V> normal = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  const Bits<V> subnormal = Bits<V>(size + 0.5F) & 0x7ff;  // the sum's last place is 2^-24
  const Bits<V> number = blend(size < 0x1p-14F, subnormal, normal);
  // NOLINTNEXTLINE(misc-redundant-expression): true for NaN
  const Bits<V> result = blend(x != x, fill<Bits<V>>(0x7e00), number) | (Bits<V>(x) >> 16 & 0x8000);
  return __builtin_convertvector(result, Raw<uint16_t, kLanes<V>>);
}

// Whether the masked accesses below are instructions. They move lanes as wide as the mask's.
inline constexpr bool kMaskedMemory = kRegisterBytes >= 32;
// AVX-512 can also load 16-bit lanes under a mask of 32-bit ones.
#ifdef TORCH_OPS_AVX512
inline constexpr bool kMaskedHalves = kRegisterBytes == 64;
#else
inline constexpr bool kMaskedHalves = false;
#endif

template <class M>
TORCH_OPS_INLINE M load_masked(const void* p, M mask) {
  for (int k = 0; k < kLanes<M>; ++k) mask[k] = mask[k] ? static_cast<const Element<M>*>(p)[k] : 0;
  return mask;
}

template <class M>
TORCH_OPS_INLINE void store_masked(void* p, M v, M mask) {
  for (int k = 0; k < kLanes<M>; ++k) {
    if (mask[k]) static_cast<Element<M>*>(p)[k] = v[k];
  }
}

template <class V, class M>
TORCH_OPS_INLINE M gather_masked(const void* p, V low, V high, M mask) {
  for (int k = 0; k < kLanes<M>; ++k) {
    const int64_t offset = k < kLanes<V> ? low[k] : high[k - kLanes<V>];
    mask[k] = mask[k] ? static_cast<const Element<M>*>(p)[offset] : 0;
  }
  return mask;
}

template <class M>
TORCH_OPS_INLINE M gather_masked(const void* p, M offsets, M mask) {
  return gather_masked(p, offsets, offsets, mask);
}

}  // namespace native
}  // namespace torch_ops::detail::simd
