// The instructions of register.h for SSE2, AVX2 and AVX-512. They are the compilers' builtins,
// because immintrin.h alone would take half of a build's second.
#pragma once

#include "register.h"

#ifdef __clang__
#define TORCH_OPS_BY_COMPILER(gcc, clang) clang
#else
#define TORCH_OPS_BY_COMPILER(gcc, clang) gcc
#endif

// Recent versions of Clang drop a target's builtin once they have a portable one.
#if __has_builtin(__builtin_elementwise_fma)
#define TORCH_OPS_FMA(builtin) __builtin_elementwise_fma(a, b, c)
#else
#define TORCH_OPS_FMA(builtin) builtin
#endif
#if __has_builtin(__builtin_elementwise_sqrt)
#define TORCH_OPS_SQRT(builtin) __builtin_elementwise_sqrt(x)
#else
#define TORCH_OPS_SQRT(builtin) builtin
#endif

namespace torch_ops::detail::simd::native {

using F4 = Raw<float, 4>;
using D2 = Raw<double, 2>;
using I4 = Raw<int32_t, 4>;
using L2 = Raw<int64_t, 2>;

TORCH_OPS_INLINE uint32_t lane_bits(I4 mask) { return __builtin_ia32_movmskps(F4(mask)); }
TORCH_OPS_INLINE uint32_t lane_bits(L2 mask) { return __builtin_ia32_movmskpd(D2(mask)); }
TORCH_OPS_INLINE F4 sqrt(F4 x) { return TORCH_OPS_SQRT(__builtin_ia32_sqrtps(x)); }
TORCH_OPS_INLINE D2 sqrt(D2 x) { return TORCH_OPS_SQRT(__builtin_ia32_sqrtpd(x)); }
TORCH_OPS_INLINE F4 lesser(F4 a, F4 b) { return __builtin_ia32_minps(a, b); }
TORCH_OPS_INLINE D2 lesser(D2 a, D2 b) { return __builtin_ia32_minpd(a, b); }
TORCH_OPS_INLINE F4 greater(F4 a, F4 b) { return __builtin_ia32_maxps(a, b); }
TORCH_OPS_INLINE D2 greater(D2 a, D2 b) { return __builtin_ia32_maxpd(a, b); }

#ifdef TORCH_OPS_AVX2

using F8 = Raw<float, 8>;
using D4 = Raw<double, 4>;
using H8 = Raw<uint16_t, 8>;
using I8 = Raw<int32_t, 8>;
using L4 = Raw<int64_t, 4>;
// The builtins' own spelling of 64-bit lanes.
template <int N>
using LongLongs = Raw<long long, N>;  // NOLINT(google-runtime-int)

// Rounding controls that raise no exception.
inline constexpr int kToNearest = 8, kDownward = 9, kUpward = 10;

TORCH_OPS_INLINE uint32_t lane_bits(I8 mask) { return __builtin_ia32_movmskps256(F8(mask)); }
TORCH_OPS_INLINE uint32_t lane_bits(L4 mask) { return __builtin_ia32_movmskpd256(D4(mask)); }
TORCH_OPS_INLINE F8 fused(F8 a, F8 b, F8 c) {
  return TORCH_OPS_FMA(__builtin_ia32_vfmaddps256(a, b, c));
}
TORCH_OPS_INLINE D4 fused(D4 a, D4 b, D4 c) {
  return TORCH_OPS_FMA(__builtin_ia32_vfmaddpd256(a, b, c));
}
TORCH_OPS_INLINE F8 sqrt(F8 x) { return TORCH_OPS_SQRT(__builtin_ia32_sqrtps256(x)); }
TORCH_OPS_INLINE D4 sqrt(D4 x) { return TORCH_OPS_SQRT(__builtin_ia32_sqrtpd256(x)); }
TORCH_OPS_INLINE F8 lesser(F8 a, F8 b) { return __builtin_ia32_minps256(a, b); }
TORCH_OPS_INLINE D4 lesser(D4 a, D4 b) { return __builtin_ia32_minpd256(a, b); }
TORCH_OPS_INLINE F8 greater(F8 a, F8 b) { return __builtin_ia32_maxps256(a, b); }
TORCH_OPS_INLINE D4 greater(D4 a, D4 b) { return __builtin_ia32_maxpd256(a, b); }
TORCH_OPS_INLINE F8 round(F8 x) { return __builtin_ia32_roundps256(x, kToNearest); }
TORCH_OPS_INLINE D4 round(D4 x) { return __builtin_ia32_roundpd256(x, kToNearest); }
TORCH_OPS_INLINE F8 floor(F8 x) { return __builtin_ia32_roundps256(x, kDownward); }
TORCH_OPS_INLINE D4 floor(D4 x) { return __builtin_ia32_roundpd256(x, kDownward); }
TORCH_OPS_INLINE F8 ceil(F8 x) { return __builtin_ia32_roundps256(x, kUpward); }
TORCH_OPS_INLINE D4 ceil(D4 x) { return __builtin_ia32_roundpd256(x, kUpward); }

#ifndef __clang__
// Left to itself GCC 12 takes two or more instructions for each of these, or goes lane by lane.
TORCH_OPS_INLINE F4 high_half(F8 v) { return __builtin_ia32_vextractf128_ps256(v, 1); }
TORCH_OPS_INLINE I4 high_half(I8 v) { return I4(high_half(F8(v))); }
TORCH_OPS_INLINE I8 low_words(L4 a, L4 b) {
  return I8(__builtin_ia32_permdf256(D4(__builtin_ia32_shufps256(F8(a), F8(b), 0x88)), 0xd8));
}
TORCH_OPS_INLINE Raw<uint8_t, 8> convert(To<uint8_t>, I8 v) {
  const auto words = __builtin_ia32_packssdw128(low_half(v & 0xff), high_half(v & 0xff));
  return Raw<uint8_t, 8>(L2(__builtin_ia32_packuswb128(words, words))[0]);
}
TORCH_OPS_INLINE L4 convert(To<int64_t>, I4 v) { return L4(__builtin_ia32_pmovsxdq256(v)); }
TORCH_OPS_INLINE D4 convert(To<double>, I4 v) { return __builtin_ia32_cvtdq2pd256(v); }
TORCH_OPS_INLINE D4 convert(To<double>, F4 v) { return __builtin_ia32_cvtps2pd256(v); }
TORCH_OPS_INLINE I8 convert(To<int32_t>, H8 v) {
  return __builtin_ia32_pmovzxwd256(Raw<int16_t, 8>(v));
}
TORCH_OPS_INLINE I8 convert(To<int32_t>, Raw<uint8_t, 8> v) {
  return __builtin_ia32_pmovzxbd256(Raw<char, 16>(L2{int64_t(v), 0}));
}
TORCH_OPS_INLINE I8 convert(To<int32_t>, Raw<int8_t, 8> v) {
  return __builtin_ia32_pmovsxbd256(Raw<char, 16>(L2{int64_t(v), 0}));
}
#endif

#ifdef __F16C__
TORCH_OPS_INLINE F8 from_half(H8 v) { return __builtin_ia32_vcvtph2ps256(Raw<int16_t, 8>(v)); }
TORCH_OPS_INLINE H8 to_half(F8 x) { return H8(__builtin_ia32_vcvtps2ph256(x, 0)); }
#endif

TORCH_OPS_INLINE F8 load_masked(const void* p, I8 mask) {
  return __builtin_ia32_maskloadps256(static_cast<const F8*>(p), mask);
}
TORCH_OPS_INLINE D4 load_masked(const void* p, L4 mask) {
  return __builtin_ia32_maskloadpd256(static_cast<const D4*>(p), LongLongs<4>(mask));
}
TORCH_OPS_INLINE void store_masked(void* p, I8 v, I8 mask) {
  __builtin_ia32_maskstoreps256(static_cast<F8*>(p), mask, F8(v));
}
TORCH_OPS_INLINE void store_masked(void* p, L4 v, L4 mask) {
  __builtin_ia32_maskstorepd256(static_cast<D4*>(p), LongLongs<4>(mask), D4(v));
}
TORCH_OPS_INLINE F8 gather_masked(const void* p, L4 low, L4 high, I8 mask) {
  const auto* base = static_cast<const float*>(p);
#define TORCH_OPS_GATHER \
  TORCH_OPS_BY_COMPILER(__builtin_ia32_gatherdiv4sf256, __builtin_ia32_gatherq_ps256)
  return join(F4(TORCH_OPS_GATHER(F4{}, base, LongLongs<4>(low), F4(low_half(mask)), 4)),
              F4(TORCH_OPS_GATHER(F4{}, base, LongLongs<4>(high), F4(high_half(mask)), 4)));
#undef TORCH_OPS_GATHER
}
TORCH_OPS_INLINE D4 gather_masked(const void* p, L4 offsets, L4 mask) {
  return TORCH_OPS_BY_COMPILER(__builtin_ia32_gatherdiv4df, __builtin_ia32_gatherq_pd256)(
      D4{}, static_cast<const double*>(p), LongLongs<4>(offsets), D4(mask), 8);
}

#endif  // TORCH_OPS_AVX2
#ifdef TORCH_OPS_AVX512

using F16 = Raw<float, 16>;
using D8 = Raw<double, 8>;
using H16 = Raw<uint16_t, 16>;
using I16 = Raw<int32_t, 16>;
using L8 = Raw<int64_t, 8>;

inline constexpr int kCurrentRounding = 4;
inline constexpr uint16_t kAll16 = 0xffff;
inline constexpr uint8_t kAll8 = 0xff;

// GCC has only the masked form of these instructions, and Clang only the plain one.
#define TORCH_OPS_UNMASKED(name, all, ...)                                                   \
  TORCH_OPS_BY_COMPILER(__builtin_ia32_##name##_mask(__VA_ARGS__, x, all, kCurrentRounding), \
                        __builtin_ia32_##name(__VA_ARGS__, kCurrentRounding))

TORCH_OPS_INLINE uint32_t lane_bits(I16 mask) { return __builtin_ia32_cvtd2mask512(mask); }
TORCH_OPS_INLINE uint32_t lane_bits(L8 mask) {
  return __builtin_ia32_cvtq2mask512(LongLongs<8>(mask));
}
TORCH_OPS_INLINE F16 fused(F16 a, F16 b, F16 c) {
  return TORCH_OPS_FMA(__builtin_ia32_vfmaddps512_mask(a, b, c, kAll16, kCurrentRounding));
}
TORCH_OPS_INLINE D8 fused(D8 a, D8 b, D8 c) {
  return TORCH_OPS_FMA(__builtin_ia32_vfmaddpd512_mask(a, b, c, kAll8, kCurrentRounding));
}
TORCH_OPS_INLINE F16 sqrt(F16 x) {
  return TORCH_OPS_SQRT(TORCH_OPS_UNMASKED(sqrtps512, kAll16, x));
}
TORCH_OPS_INLINE D8 sqrt(D8 x) { return TORCH_OPS_SQRT(TORCH_OPS_UNMASKED(sqrtpd512, kAll8, x)); }
TORCH_OPS_INLINE F16 lesser(F16 x, F16 y) { return TORCH_OPS_UNMASKED(minps512, kAll16, x, y); }
TORCH_OPS_INLINE D8 lesser(D8 x, D8 y) { return TORCH_OPS_UNMASKED(minpd512, kAll8, x, y); }
TORCH_OPS_INLINE F16 greater(F16 x, F16 y) { return TORCH_OPS_UNMASKED(maxps512, kAll16, x, y); }
TORCH_OPS_INLINE D8 greater(D8 x, D8 y) { return TORCH_OPS_UNMASKED(maxpd512, kAll8, x, y); }

#define TORCH_OPS_ROUNDING(name, control)                                           \
  TORCH_OPS_INLINE F16 name(F16 x) {                                                \
    return __builtin_ia32_rndscaleps_mask(x, control, x, kAll16, kCurrentRounding); \
  }                                                                                 \
  TORCH_OPS_INLINE D8 name(D8 x) {                                                  \
    return __builtin_ia32_rndscalepd_mask(x, control, x, kAll8, kCurrentRounding);  \
  }
TORCH_OPS_ROUNDING(round, kToNearest)
TORCH_OPS_ROUNDING(floor, kDownward)
TORCH_OPS_ROUNDING(ceil, kUpward)
#undef TORCH_OPS_ROUNDING
#undef TORCH_OPS_UNMASKED

TORCH_OPS_INLINE F16 scale(F16 x, F16 n, F16 /*biased*/) {
  return __builtin_ia32_scalefps512_mask(x, n, x, kAll16, kCurrentRounding);
}
TORCH_OPS_INLINE D8 scale(D8 x, D8 n, D8 /*biased*/) {
  return __builtin_ia32_scalefpd512_mask(x, n, x, kAll8, kCurrentRounding);
}

#ifndef __clang__
TORCH_OPS_INLINE L8 convert(To<int64_t>, I8 v) {
  return L8(__builtin_ia32_pmovsxdq512_mask(v, LongLongs<8>{}, kAll8));
}
TORCH_OPS_INLINE D8 convert(To<double>, F8 v) {
  return __builtin_ia32_cvtps2pd512_mask(v, D8{}, kAll8, kCurrentRounding);
}
TORCH_OPS_INLINE I16 convert(To<int32_t>, H16 v) {
  return __builtin_ia32_pmovzxwd512_mask(Raw<int16_t, 16>(v), I16{}, kAll16);
}
TORCH_OPS_INLINE I16 convert(To<int32_t>, Raw<uint8_t, 16> v) {
  return __builtin_ia32_pmovzxbd512_mask(Raw<char, 16>(v), I16{}, kAll16);
}
TORCH_OPS_INLINE I16 convert(To<int32_t>, Raw<int8_t, 16> v) {
  return __builtin_ia32_pmovsxbd512_mask(Raw<char, 16>(v), I16{}, kAll16);
}
#endif

TORCH_OPS_INLINE F16 from_half(H16 v) {
  return __builtin_ia32_vcvtph2ps512_mask(Raw<int16_t, 16>(v), F16{}, kAll16, kCurrentRounding);
}
TORCH_OPS_INLINE H16 to_half(F16 x) {
  return H16(__builtin_ia32_vcvtps2ph512_mask(x, 0, Raw<int16_t, 16>{}, kAll16));
}

TORCH_OPS_INLINE F16 load_masked(const void* p, I16 mask) {
  return __builtin_ia32_loadups512_mask(static_cast<const float*>(p), F16{}, lane_bits(mask));
}
TORCH_OPS_INLINE H16 load_masked(const uint16_t* p, I16 mask) {
  using Shorts = Raw<int16_t, 16>;
  const auto* const source = reinterpret_cast<const TORCH_OPS_BY_COMPILER(int16_t, Shorts)*>(p);
  return H16(__builtin_ia32_loaddquhi256_mask(source, Shorts{}, lane_bits(mask)));
}
TORCH_OPS_INLINE D8 load_masked(const void* p, L8 mask) {
  return __builtin_ia32_loadupd512_mask(static_cast<const double*>(p), D8{}, lane_bits(mask));
}
TORCH_OPS_INLINE void store_masked(void* p, I16 v, I16 mask) {
  __builtin_ia32_storeups512_mask(static_cast<float*>(p), F16(v), lane_bits(mask));
}
TORCH_OPS_INLINE void store_masked(void* p, L8 v, L8 mask) {
  __builtin_ia32_storeupd512_mask(static_cast<double*>(p), D8(v), lane_bits(mask));
}
TORCH_OPS_INLINE F16 gather_masked(const void* p, L8 low, L8 high, I16 mask) {
  const uint32_t bits = lane_bits(mask);
  return join(F8(__builtin_ia32_gatherdiv16sf(F8{}, p, LongLongs<8>(low), bits & 0xff, 4)),
              F8(__builtin_ia32_gatherdiv16sf(F8{}, p, LongLongs<8>(high), bits >> 8, 4)));
}
TORCH_OPS_INLINE D8 gather_masked(const void* p, L8 offsets, L8 mask) {
  return __builtin_ia32_gatherdiv8df(D8{}, p, LongLongs<8>(offsets), lane_bits(mask), 8);
}

#endif  // TORCH_OPS_AVX512

}  // namespace torch_ops::detail::simd::native

#undef TORCH_OPS_BY_COMPILER
#undef TORCH_OPS_FMA
#undef TORCH_OPS_SQRT
