// The one table of primitives: how each is named, typed, rounded, evaluated and differentiated.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace torch_ops {

class Value;

// Real is the compute dtype, which a kernel chooses; Int is int64.
enum class Type : uint8_t { Real, Int, Bool };

// Values follow PyTorch. Every primitive is total: faults are separate checks (see `checked`).
// Integers are int64 and wrap. The order here means nothing, and stored programs use the names.
// clang-format off
enum class Prim : uint8_t {
  Add, Sub, Mul, Div, Neg, Fma, Pow,
  FloorDiv, FloorMod,              // on integers, a zero divisor gives 0
  Minimum, Maximum, Clamp, Abs, Sign, Floor, Ceil, Round,
  Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Atan2,
  Sinh, Cosh, Tanh, Sigmoid, Erf,
  Opaque,                          // its operand, which no rewrite may take for a constant
  Less, LessEqual, Equal, NotEqual, IsNan,
  WasRead,                         // (reads, cotangent): reads != 0; see derive/reverse.cpp
  And, Or, Xor, Not,               // logical on Bool, bitwise on Int
  Select, Detach,
  Shift,                           // a detached value that cancels; see derive/mark_shifts.cpp
  ToFloat32, ToFloat16, ToBFloat16,  // the nearest number of that dtype, in the compute dtype
  Mix, TopBits,                    // SplitMix64's hash; the highest 24 bits, unsigned
  Either,                          // (condition, a, b): b, which is a where the condition holds
  Sloped,                          // (y, x, s): y, with the slope s towards x and no other
  InverseErf,                      // (y, x): y, with the slopes of erfinv(x)
  Custom, Pullback, Cotangent, Saved,  // a backward that the user wrote; see derive/written.h
  ToReal, ToInt,                   // ToInt truncates; NaN and overflow give -2^63
  InRange,                         // (index, size): 0 <= index < size
  Wrap, Reflect, Replicate,        // (index, size): the cell that is read; 0 on an empty axis
};
// clang-format on

// The operands share one type, apart from a condition.
struct TypeRule {
  bool takes_real;
  bool takes_int;
  bool takes_bool;
  std::optional<Type> gives = std::nullopt;  // the operands' type, if none
  bool has_condition = false;                // the first operand is a Bool
};

// How close a Real result is to the true one.
enum class Accuracy : uint8_t {
  Exact,        // any dtype that holds the operands holds the result
  Rounded,      // correctly, so every machine gives the same bits
  Approximate,  // math libraries differ in the last bits
};

// What an error in the last bit of a Real operand can do. See loops/settle_rounding.cpp.
enum class Hazard : uint8_t {
  None,
  EdgeAtZero,  // leave the domain, which ends at 0
  Edge,        // leave the domain, which ends elsewhere
  Jump,        // make the value or the slope jump
};

// The cotangent that `grad`, the cotangent of `result`, sends to one operand; null for none.
using AdjointRule = Value (*)(Value result, int operand, Value grad);

struct Primitive {
  Prim id;
  std::string_view name;  // also the function that scalar, vector and CUDA code call
  int arity;
  std::string_view symbol;  // the C++ operator that is used instead of `name`, if any
  int cost;                 // about how many simple instructions it takes
  TypeRule types;
  Accuracy accuracy = Accuracy::Rounded;
  Hazard hazard = Hazard::None;
  double (*on_reals)(double, double, double) = nullptr;  // the value; 0 or 1 for a Bool
  AdjointRule adjoint = nullptr;                         // null if no operand has a slope
};

const Primitive& primitive(Prim id);
std::optional<Prim> find_primitive(std::string_view name);

// The type of `prim(operands)`, or nothing if it does not take such operands.
std::optional<Type> result_type(Prim prim, const std::vector<Value>& operands);

}  // namespace torch_ops
