// The 16-bit floating types, torch_ops::Half and torch_ops::BFloat16, for host and device code.
//
// Both convert to and from float implicitly and round to nearest even. As with PyTorch's types,
// arithmetic among them or with integers rounds after each step, and a mix with float or double
// gives that type.
#pragma once

#include <stdint.h>
#include <string.h>

#include <limits>
#include <type_traits>

#include <torch_ops/detail/macros.h>

namespace torch_ops {
namespace detail {

template <class To, class From>
TORCH_OPS_HOST_DEVICE inline To with_bits_of(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// Drops the low `count` bits, rounding to nearest and ties to even.
TORCH_OPS_HOST_DEVICE inline uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

struct HalfFormat {
  static constexpr int kFractionBits = 10;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  TORCH_OPS_HOST_DEVICE static float widen(uint16_t bits) {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t wide = (magnitude << 13) + kRebias;
    if (magnitude >= 0x7c00) wide += kRebias;  // infinity and NaN keep a full exponent
    if (magnitude < 0x0400) wide = with_bits_of<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return with_bits_of<float>(sign | wide);
  }

  TORCH_OPS_HOST_DEVICE static uint16_t narrow(float value) {
    const auto bits = with_bits_of<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude > 0x7f800000) {
      result = 0x7e00;
    } else if (magnitude >= 0x47800000) {
      result = 0x7c00;
    } else if (magnitude >= 0x38800000) {
      result = round_off(magnitude - kRebias, 13);
    } else {
      // Floats just above 0.5 are spaced like subnormal halves, so the addition does the rounding.
      result = with_bits_of<uint32_t>(with_bits_of<float>(magnitude) + 0.5F) - 0x3f000000;
    }
    return static_cast<uint16_t>(((bits >> 16) & 0x8000) | result);
  }
};

struct BFloat16Format {
  static constexpr int kFractionBits = 7;

  TORCH_OPS_HOST_DEVICE static float widen(uint16_t bits) {
    return with_bits_of<float>(static_cast<uint32_t>(bits) << 16);
  }

  TORCH_OPS_HOST_DEVICE static uint16_t narrow(float value) {
    const auto bits = with_bits_of<uint32_t>(value);
    return (bits & 0x7fffffffU) > 0x7f800000 ? 0x7fc0 : static_cast<uint16_t>(round_off(bits, 16));
  }
};

template <class Format>
class ShortFloat {
  template <class T>
  static constexpr bool kStaysShort = std::is_same_v<T, ShortFloat> || std::is_integral_v<T>;
  template <class A, class B>
  using Result = std::enable_if_t<kStaysShort<A> && kStaysShort<B>, ShortFloat>;

 public:
  ShortFloat() = default;
  TORCH_OPS_HOST_DEVICE ShortFloat(float value) : bits_(Format::narrow(value)) {}
  template <class Other>
  TORCH_OPS_HOST_DEVICE ShortFloat(ShortFloat<Other> value) : bits_(Format::narrow(value)) {}

  TORCH_OPS_HOST_DEVICE operator float() const { return Format::widen(bits_); }
  TORCH_OPS_HOST_DEVICE ShortFloat operator-() const { return -Format::widen(bits_); }

#define TORCH_OPS_SHORT_FLOAT_OPERATOR(op, assign)                  \
  template <class A, class B>                                       \
  TORCH_OPS_HOST_DEVICE friend Result<A, B> operator op(A a, B b) { \
    return static_cast<float>(a) op static_cast<float>(b);          \
  }                                                                 \
  TORCH_OPS_HOST_DEVICE ShortFloat& operator assign(float other) {  \
    return *this = Format::widen(bits_) op other;                   \
  }
  TORCH_OPS_SHORT_FLOAT_OPERATOR(+, +=)
  TORCH_OPS_SHORT_FLOAT_OPERATOR(-, -=)
  TORCH_OPS_SHORT_FLOAT_OPERATOR(*, *=)
  TORCH_OPS_SHORT_FLOAT_OPERATOR(/, /=)
#undef TORCH_OPS_SHORT_FLOAT_OPERATOR

 private:
  friend struct std::numeric_limits<ShortFloat>;
  struct FromBits {};
  TORCH_OPS_HOST_DEVICE constexpr ShortFloat(FromBits /*tag*/, uint16_t bits) : bits_(bits) {}

  uint16_t bits_;
};

}  // namespace detail

using Half = detail::ShortFloat<detail::HalfFormat>;
using BFloat16 = detail::ShortFloat<detail::BFloat16Format>;

}  // namespace torch_ops

template <class Format>
struct std::numeric_limits<torch_ops::detail::ShortFloat<Format>> : std::numeric_limits<float> {
 private:
  using T = torch_ops::detail::ShortFloat<Format>;
  static constexpr int kFractionBits = Format::kFractionBits;
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kInfinity = (2 * kBias + 1) << kFractionBits;

  TORCH_OPS_HOST_DEVICE static constexpr T with_bits(int bits) {
    return T(typename T::FromBits(), static_cast<uint16_t>(bits));
  }
  TORCH_OPS_HOST_DEVICE static constexpr T two_to_the(int exponent) {
    return with_bits((kBias + exponent) << kFractionBits);
  }

 public:
  static constexpr bool is_iec559 = kFractionBits == 10;  // IEEE 754 has no bfloat16
  static constexpr int digits = kFractionBits + 1;
  static constexpr int min_exponent = 2 - kBias;
  static constexpr int max_exponent = kBias + 1;
  // 0.301 is log10(2).
  static constexpr int digits10 = kFractionBits * 301 / 1000;
  static constexpr int max_digits10 = digits * 301 / 1000 + 2;
  static constexpr int min_exponent10 = (min_exponent - 1) * 301 / 1000;
  static constexpr int max_exponent10 = max_exponent * 301 / 1000;

  TORCH_OPS_HOST_DEVICE static constexpr T min() noexcept { return two_to_the(1 - kBias); }
  TORCH_OPS_HOST_DEVICE static constexpr T max() noexcept { return with_bits(kInfinity - 1); }
  TORCH_OPS_HOST_DEVICE static constexpr T lowest() noexcept {
    return with_bits(0x8000 | (kInfinity - 1));
  }
  TORCH_OPS_HOST_DEVICE static constexpr T epsilon() noexcept { return two_to_the(-kFractionBits); }
  TORCH_OPS_HOST_DEVICE static constexpr T round_error() noexcept { return two_to_the(-1); }
  TORCH_OPS_HOST_DEVICE static constexpr T denorm_min() noexcept { return with_bits(1); }
  TORCH_OPS_HOST_DEVICE static constexpr T infinity() noexcept { return with_bits(kInfinity); }
  TORCH_OPS_HOST_DEVICE static constexpr T quiet_NaN() noexcept {
    return with_bits(kInfinity | 1 << (kFractionBits - 1));
  }
  TORCH_OPS_HOST_DEVICE static constexpr T signaling_NaN() noexcept {
    return with_bits(kInfinity | 1 << (kFractionBits - 2));
  }
};
