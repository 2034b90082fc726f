// The primitives that a plan can apply, by the names that they have in the compiler.
#pragma once

#include <torch_ops/detail/cuda/indices.h>
#include <torch_ops/detail/launch/plan.h>
#include <torch_ops/detail/rounding.h>

namespace torch_ops::detail::launch {

struct ScalarFunction {
  const char* name;
  bool takes_reals;
  Register (*apply)(Register, Register, Register);
};

template <class T>
Register held(T value) {
  Register result{};
  if constexpr (std::is_same_v<T, double>) {
    result.real = value;
  } else if constexpr (std::is_same_v<T, float>) {
    result.single = value;
  } else {
    result.integer = value;
  }
  return result;
}

#define TORCH_OPS_ROW(name, member, expression)                                         \
  {#name, std::is_same_v<decltype(Register::member), double>,                           \
   [](Register first, Register second, Register third) {                                \
     [[maybe_unused]] const auto a = first.member, b = second.member, c = third.member; \
     return held(expression);                                                           \
   }}
#define TORCH_OPS_REAL(name, expression) TORCH_OPS_ROW(name, real, expression)
#define TORCH_OPS_INT(name, expression) TORCH_OPS_ROW(name, integer, expression)
#define TORCH_OPS_BOTH(name, expression) \
  TORCH_OPS_REAL(name, expression), TORCH_OPS_INT(name, expression)
#define TORCH_OPS_UNARY(name) TORCH_OPS_REAL(name, cuda::name(a))

// clang-format off
inline constexpr ScalarFunction kScalarFunctions[] = {
    TORCH_OPS_REAL(add, a + b), TORCH_OPS_REAL(sub, a - b), TORCH_OPS_REAL(neg, -a),
    TORCH_OPS_REAL(mul, a * b), TORCH_OPS_REAL(div, a / b),
    TORCH_OPS_INT(mul, integers::times(a, b)),
    TORCH_OPS_BOTH(fma, cuda::fma(a, b, c)), TORCH_OPS_BOTH(pow, cuda::pow(a, b)),
    TORCH_OPS_BOTH(floor_div, cuda::floor_div(a, b)),
    TORCH_OPS_BOTH(floor_mod, cuda::floor_mod(a, b)),
    TORCH_OPS_BOTH(minimum, cuda::minimum(a, b)), TORCH_OPS_BOTH(maximum, cuda::maximum(a, b)),
    TORCH_OPS_BOTH(abs, cuda::abs(a)), TORCH_OPS_BOTH(sign, cuda::sign(a)),
    TORCH_OPS_BOTH(less, a < b), TORCH_OPS_BOTH(less_equal, a <= b),
    TORCH_OPS_BOTH(equal, a == b), TORCH_OPS_BOTH(not_equal, a != b),
    TORCH_OPS_BOTH(to_int, integers::to_int(a)),
    TORCH_OPS_UNARY(floor), TORCH_OPS_UNARY(ceil), TORCH_OPS_UNARY(round), TORCH_OPS_UNARY(isnan),
    TORCH_OPS_UNARY(sqrt), TORCH_OPS_UNARY(rsqrt), TORCH_OPS_UNARY(exp), TORCH_OPS_UNARY(expm1),
    TORCH_OPS_UNARY(log), TORCH_OPS_UNARY(log1p), TORCH_OPS_UNARY(sin), TORCH_OPS_UNARY(cos),
    TORCH_OPS_UNARY(tan), TORCH_OPS_UNARY(asin), TORCH_OPS_UNARY(acos), TORCH_OPS_UNARY(atan),
    TORCH_OPS_UNARY(sinh), TORCH_OPS_UNARY(cosh), TORCH_OPS_UNARY(tanh), TORCH_OPS_UNARY(sigmoid),
    TORCH_OPS_UNARY(erf), TORCH_OPS_REAL(atan2, cuda::atan2(a, b)),
    TORCH_OPS_REAL(to_float32, rounding::to_float32(a)),
    TORCH_OPS_REAL(to_float16, rounding::to_float16(a)),
    TORCH_OPS_REAL(to_bfloat16, rounding::to_bfloat16(a)),
    TORCH_OPS_REAL(as_float_argument, static_cast<float>(a)),
    TORCH_OPS_INT(to_real, static_cast<double>(a)), TORCH_OPS_INT(select, a != 0 ? b : c),
    TORCH_OPS_INT(and, a & b), TORCH_OPS_INT(or, a | b), TORCH_OPS_INT(xor, a ^ b),
    TORCH_OPS_INT(not, ~a), TORCH_OPS_INT(mix, integers::mix(a)),
    TORCH_OPS_INT(top_bits, integers::top_bits(a)),
    TORCH_OPS_INT(steps, cuda::steps(a, b)),
    TORCH_OPS_INT(in_range, integers::in_range(a, b)),
    TORCH_OPS_INT(wrap_index, integers::wrap_index(a, b)),
    TORCH_OPS_INT(reflect_index, integers::reflect_index(a, b)),
    TORCH_OPS_INT(clamp_index, integers::clamp_index(a, b)),
};
// clang-format on

#undef TORCH_OPS_ROW
#undef TORCH_OPS_REAL
#undef TORCH_OPS_INT
#undef TORCH_OPS_BOTH
#undef TORCH_OPS_UNARY

}  // namespace torch_ops::detail::launch
