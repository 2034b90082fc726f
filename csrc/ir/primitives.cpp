#include "ir/primitives.h"

#include <array>

#include "ir/build.h"

namespace torch_ops {
namespace {

// In the rules, y is the result, y[k] an operand and g the cotangent of y. They keep PyTorch's
// slopes at kinks and its order of operations, which decides where a gradient overflows.

Value number(Value near, double real) { return near.graph().real(real); }
Value one(Value near) { return number(near, 1); }
Value square(Value x) { return x * x; }
Value call(Prim prim, Value x) { return apply(prim, {x}); }
Value only_if(Value condition, Value g) { return select(condition, g, number(g, 0)); }

Value product_rule(Value y, int k, Value g) {
  if (y[0] != y[1]) return g * y[1 - k];
  return k == 0 ? g * number(g, 2) * y[0] : Value();
}

Value power_rule(Value y, int k, Value g) {
  const Value base = y[0];
  const Value exponent = y[1];
  const Value zero = number(g, 0);
  if (k == 1) {
    return only_if(~(equal(base, zero) & less_equal(zero, exponent)),
                   g * (y * call(Prim::Log, base)));
  }
  const Value lower = exponent.is_constant() ? number(g, exponent.real() - 1) : exponent - one(g);
  return only_if(not_equal(exponent, zero), g * (exponent * apply(Prim::Pow, {base, lower})));
}

Value extreme_rule(Value y, int k, Value g) {
  const Value loses = y.is(Prim::Maximum) ? less(y[k], y[1 - k]) : less(y[1 - k], y[k]);
  return select(equal(y[0], y[1]), g * number(g, 0.5), only_if(~loses, g));
}

Value clamp_rule(Value y, int k, Value g) {
  const Value x = y[0];
  const Value low = y[1];
  const Value high = y[2];
  if (k == 0) return only_if(less_equal(low, x) & less_equal(x, high), g);
  if (k == 1) return only_if(less(x, low) & less(low, high), g);
  return only_if(less(high, x) | less(high, low), g);
}

Value atan2_rule(Value y, int k, Value g) {
  const Value norm = square(y[0]) + square(y[1]);
  return only_if(not_equal(norm, number(g, 0)), g * (k == 0 ? y[1] : -y[0]) / norm);
}

constexpr double kTwoOverRootPi = 1.1283791670955125738961589031215452;

// A macro keeps each row to its mathematics.
#define RULE(expression) \
  []([[maybe_unused]] Value y, [[maybe_unused]] int k, Value g) -> Value { return expression; }

// clang-format off
constexpr std::array<Primitive, 53> kPrimitives = {{
    {Prim::Add,       "add",           2, "+",  1,  RULE(g)},
    {Prim::Sub,       "sub",           2, "-",  1,  RULE(k == 0 ? g : -g)},
    {Prim::Mul,       "mul",           2, "*",  1,  product_rule},
    {Prim::Div,       "div",           2, "/",  6,  RULE(k == 0 ? g / y[1] : -g * (y / y[1]))},
    {Prim::Neg,       "neg",           1, "-",  1,  RULE(-g)},
    {Prim::Fma,       "fma",           3, "",   1,  RULE(k == 2 ? g : product_rule(y, k, g))},
    {Prim::Pow,       "pow",           2, "",   60, power_rule},
    {Prim::FloorDiv,  "floor_div",     2, "",   20, nullptr},
    {Prim::FloorMod,  "floor_mod",     2, "",   20, RULE(k == 0 ? g : -g * apply(Prim::FloorDiv, y.operands()))},
    {Prim::Minimum,   "minimum",       2, "",   2,  extreme_rule},
    {Prim::Maximum,   "maximum",       2, "",   2,  extreme_rule},
    {Prim::Clamp,     "clamp",         3, "",   4,  clamp_rule},
    {Prim::Abs,       "abs",           1, "",   1,  RULE(g * call(Prim::Sign, y[0]))},
    {Prim::Sign,      "sign",          1, "",   3,  nullptr},
    {Prim::Floor,     "floor",         1, "",   1,  nullptr},
    {Prim::Ceil,      "ceil",          1, "",   1,  nullptr},
    {Prim::Round,     "round",         1, "",   1,  nullptr},
    {Prim::Sqrt,      "sqrt",          1, "",   8,  RULE(g / (number(g, 2) * y))},
    {Prim::Rsqrt,     "rsqrt",         1, "",   14, RULE(number(g, -0.5) * g * (square(y) * y))},
    {Prim::Exp,       "exp",           1, "",   16, RULE(g * y)},
    {Prim::Expm1,     "expm1",         1, "",   22, RULE(g * (y + one(g)))},
    {Prim::Log,       "log",           1, "",   24, RULE(g / y[0])},
    {Prim::Log1p,     "log1p",         1, "",   28, RULE(g / (y[0] + one(g)))},
    {Prim::Sin,       "sin",           1, "",   24, RULE(g * call(Prim::Cos, y[0]))},
    {Prim::Cos,       "cos",           1, "",   24, RULE(g * -call(Prim::Sin, y[0]))},
    {Prim::Tan,       "tan",           1, "",   34, RULE(g * (one(g) + square(y)))},
    {Prim::Asin,      "asin",          1, "",   30, RULE(g * call(Prim::Rsqrt, (one(g) - y[0]) * (one(g) + y[0])))},
    {Prim::Acos,      "acos",          1, "",   30, RULE(-g * call(Prim::Rsqrt, (one(g) - y[0]) * (one(g) + y[0])))},
    {Prim::Atan,      "atan",          1, "",   30, RULE(g / (square(y[0]) + one(g)))},
    {Prim::Atan2,     "atan2",         2, "",   40, atan2_rule},
    {Prim::Sinh,      "sinh",          1, "",   30, RULE(g * call(Prim::Cosh, y[0]))},
    {Prim::Cosh,      "cosh",          1, "",   26, RULE(g * call(Prim::Sinh, y[0]))},
    {Prim::Tanh,      "tanh",          1, "",   26, RULE(g * (one(g) + -y * y))},
    {Prim::Sigmoid,   "sigmoid",       1, "",   24, RULE(g * (one(g) - y) * y)},
    {Prim::Erf,       "erf",           1, "",   30, RULE(g * (number(g, kTwoOverRootPi) * call(Prim::Exp, -square(y[0]))))},
    {Prim::Opaque,    "opaque",        1, "",   0,  RULE(g)},
    {Prim::Less,      "less",          2, "<",  1,  nullptr},
    {Prim::LessEqual, "less_equal",    2, "<=", 1,  nullptr},
    {Prim::Equal,     "equal",         2, "==", 1,  nullptr},
    {Prim::NotEqual,  "not_equal",     2, "!=", 1,  nullptr},
    {Prim::IsNan,     "isnan",         1, "",   1,  nullptr},
    {Prim::And,       "and",           2, "&",  1,  nullptr},
    {Prim::Or,        "or",            2, "|",  1,  nullptr},
    {Prim::Xor,       "xor",           2, "^",  1,  nullptr},
    {Prim::Not,       "not",           1, "!",  1,  nullptr},
    {Prim::Select,    "select",        3, "",   1,  RULE(g)},  // under a guard: see derive/sweep.h
    {Prim::Detach,    "detach",        1, "",   0,  nullptr},
    {Prim::ToReal,    "to_real",       1, "",   3,  nullptr},
    {Prim::ToInt,     "to_int",        1, "",   3,  nullptr},
    {Prim::InRange,   "in_range",      2, "",   0,  nullptr},  // free in a loop's interior
    {Prim::Wrap,      "wrap_index",    2, "",   0,  nullptr},
    {Prim::Reflect,   "reflect_index", 2, "",   0,  nullptr},
    {Prim::Replicate, "clamp_index",   2, "",   0,  nullptr},
}};
// clang-format on

#undef RULE

constexpr bool rows_are_in_order() {
  for (size_t row = 0; row < kPrimitives.size(); ++row) {
    if (static_cast<size_t>(kPrimitives[row].id) != row) return false;
  }
  return kPrimitives.back().id == Prim::Replicate;
}
static_assert(rows_are_in_order());

}  // namespace

const Primitive& primitive(Prim id) { return kPrimitives[static_cast<size_t>(id)]; }

std::optional<Prim> find_primitive(std::string_view name) {
  for (const Primitive& row : kPrimitives) {
    if (row.name == name) return row.id;
  }
  return std::nullopt;
}

}  // namespace torch_ops
