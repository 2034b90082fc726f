// The pointwise operations of the formula language, with PyTorch's type promotion.
#pragma once

#include <string>
#include <string_view>

#include "ir/program.h"

namespace torch_ops {

// A formula uses a value in a way that its type or scope forbids. Python sees a TypeError.
struct FormulaTypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// The operation that PyTorch calls `name`. It may add a fault to `program`.
Value operate(Program& program, std::string_view name, Values operands);

// The wider of the two, in the order Bool, Int, Real.
Type promote(Type a, Type b);
Value cast(Value value, Type type);

// "a float", "an integer" or "a bool", for messages.
std::string with_article(Type type);

// `value`, which raises `fault` wherever it is used while `failed` holds.
Value unless(Program& program, Value failed, const Fault& fault, const Values& reported,
             Value value);

}  // namespace torch_ops
