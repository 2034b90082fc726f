// The instructions of register.h for NEON. GCC and Clang share no builtins for them, and arm_neon.h
// is slow to compile, so each is one line of assembly.
#pragma once

#include "register.h"

namespace torch_ops::detail::simd::native {

using F4 = Raw<float, 4>;
using D2 = Raw<double, 2>;
using H4 = Raw<uint16_t, 4>;

#define TORCH_OPS_UNARY(name, Result, Operand, instruction) \
  TORCH_OPS_INLINE Result name(Operand x) {                 \
    Result result;                                          \
    __asm__(instruction : "=w"(result) : "w"(x));           \
    return result;                                          \
  }
TORCH_OPS_UNARY(sqrt, F4, F4, "fsqrt %0.4s, %1.4s")
TORCH_OPS_UNARY(sqrt, D2, D2, "fsqrt %0.2d, %1.2d")
TORCH_OPS_UNARY(round, F4, F4, "frintn %0.4s, %1.4s")
TORCH_OPS_UNARY(round, D2, D2, "frintn %0.2d, %1.2d")
TORCH_OPS_UNARY(floor, F4, F4, "frintm %0.4s, %1.4s")
TORCH_OPS_UNARY(floor, D2, D2, "frintm %0.2d, %1.2d")
TORCH_OPS_UNARY(ceil, F4, F4, "frintp %0.4s, %1.4s")
TORCH_OPS_UNARY(ceil, D2, D2, "frintp %0.2d, %1.2d")
TORCH_OPS_UNARY(from_half, F4, H4, "fcvtl %0.4s, %1.4h")
TORCH_OPS_UNARY(to_half, H4, F4, "fcvtn %0.4h, %1.4s")
#undef TORCH_OPS_UNARY

TORCH_OPS_INLINE F4 fused(F4 a, F4 b, F4 c) {
  __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
}
TORCH_OPS_INLINE D2 fused(D2 a, D2 b, D2 c) {
  __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b));
  return c;
}

TORCH_OPS_INLINE uint32_t lane_bits(Raw<int32_t, 4> mask) {
  mask &= Raw<int32_t, 4>{1, 2, 4, 8};
  __asm__("addv %s0, %0.4s" : "+w"(mask));
  return mask[0];
}
TORCH_OPS_INLINE uint32_t lane_bits(Raw<int64_t, 2> mask) { return (mask[0] & 1) | (mask[1] & 2); }

}  // namespace torch_ops::detail::simd::native
