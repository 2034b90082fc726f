// The one table of primitives: how each is named, spelled in kernels and differentiated.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace torch_ops {

class Value;

// Values follow PyTorch. Every primitive is total: faults are separate checks (see `checked`).
// Integers are int64 and wrap. Serialised programs refer to primitives by name, not by number.
// clang-format off
enum class Prim : uint8_t {
  Add, Sub, Mul, Div, Neg, Fma, Pow,
  FloorDiv, FloorMod,              // on integers, a zero divisor gives 0
  Minimum, Maximum, Clamp, Abs, Sign, Floor, Ceil, Round,
  Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Atan2,
  Sinh, Cosh, Tanh, Sigmoid, Erf,
  Opaque,                          // its operand, which no rewrite may take for a constant
  Less, LessEqual, Equal, NotEqual, IsNan,
  And, Or, Xor, Not,               // logical on Bool, bitwise on Int
  Select, Detach,
  ToReal, ToInt,                   // ToInt truncates; NaN and overflow give -2^63
  InRange,                         // (index, size): 0 <= index < size
  Wrap, Reflect, Replicate,        // (index, size): the cell that is read; 0 on an empty axis
};
// clang-format on

// The cotangent that `grad`, the cotangent of `result`, sends to one operand; null for none.
using AdjointRule = Value (*)(Value result, int operand, Value grad);

struct Primitive {
  Prim id;
  std::string_view name;  // also the function that scalar, vector and CUDA code call
  int arity;
  std::string_view symbol;  // the C++ operator that is used instead of `name`, if any
  int cost;                 // about how many simple instructions it takes
  AdjointRule adjoint;      // null if no operand has a slope
};

const Primitive& primitive(Prim id);
std::optional<Prim> find_primitive(std::string_view name);

}  // namespace torch_ops
