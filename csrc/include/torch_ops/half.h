// The 16-bit floating types, torch_ops::Half and torch_ops::BFloat16, for host and device code.
//
// Both convert to and from float implicitly and round to nearest even. As with PyTorch's types,
// arithmetic among them or with integers rounds after each step, and a mix with float or double
// gives that type.
#pragma once

#include <stdint.h>
#include <string.h>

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
  uint16_t bits_;
};

}  // namespace detail

using Half = detail::ShortFloat<detail::HalfFormat>;
using BFloat16 = detail::ShortFloat<detail::BFloat16Format>;

}  // namespace torch_ops
