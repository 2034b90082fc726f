#include "ir/primitives.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <torch_ops/detail/rounding.h>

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

Value inverse_erf_rule(Value y, int k, Value g) {
  return k == 1 ? g * (number(g, 1 / kTwoOverRootPi) * call(Prim::Exp, square(y))) : Value();
}

double floor_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double floor_div(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double quotient = std::round((a - rest) / b) - (floor_mod(a, b) != rest ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

double larger(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
double smaller(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }

// Macros keep each row to its mathematics.
#define VALUE(expression)                                                        \
  [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { \
    return expression;                                                           \
  }
#define RULE(expression) \
  []([[maybe_unused]] Value y, [[maybe_unused]] int k, Value g) -> Value { return expression; }

constexpr Accuracy kExact = Accuracy::Exact;
constexpr Accuracy kRounded = Accuracy::Rounded;
constexpr Accuracy kApproximate = Accuracy::Approximate;
constexpr Hazard kSmooth = Hazard::None;
constexpr Hazard kEdgeAtZero = Hazard::EdgeAtZero;
constexpr Hazard kEdge = Hazard::Edge;
constexpr Hazard kJump = Hazard::Jump;

// clang-format off
//                               Real   Int    Bool   gives
constexpr TypeRule kReals     = {true,  false, false};
constexpr TypeRule kNumbers   = {true,  true,  false};
constexpr TypeRule kAny       = {true,  true,  true};
constexpr TypeRule kChoice    = {true,  true,  true,  std::nullopt, true};
constexpr TypeRule kBits      = {false, true,  true};
constexpr TypeRule kIndex     = {false, true,  false};
constexpr TypeRule kRealTest  = {true,  false, false, Type::Bool};
constexpr TypeRule kOrdering  = {true,  true,  false, Type::Bool};
constexpr TypeRule kEquality  = {true,  true,  true,  Type::Bool};
constexpr TypeRule kIndexTest = {false, true,  false, Type::Bool};
constexpr TypeRule kToReal    = {false, true,  true,  Type::Real};
constexpr TypeRule kToInt     = {true,  false, true,  Type::Int};

constexpr Primitive kRows[] = {
    {Prim::Add,       "add",           2, "+",  1,  kNumbers,  kRounded,     kSmooth,     VALUE(a + b), RULE(g)},
    {Prim::Sub,       "sub",           2, "-",  1,  kNumbers,  kRounded,     kSmooth,     VALUE(a - b), RULE(k == 0 ? g : -g)},
    {Prim::Mul,       "mul",           2, "*",  1,  kNumbers,  kRounded,     kSmooth,     VALUE(a * b), product_rule},
    {Prim::Div,       "div",           2, "/",  6,  kReals,    kRounded,     kEdgeAtZero, VALUE(a / b), RULE(k == 0 ? g / y[1] : -g * (y / y[1]))},
    {Prim::Neg,       "neg",           1, "-",  1,  kNumbers,  kExact,       kSmooth,     VALUE(-a), RULE(-g)},
    {Prim::Fma,       "fma",           3, "",   1,  kReals,    kRounded,     kSmooth,     VALUE(std::fma(a, b, c)), RULE(k == 2 ? g : product_rule(y, k, g))},
    {Prim::Pow,       "pow",           2, "",   60, kNumbers,  kApproximate, kEdgeAtZero, VALUE(std::pow(a, b)), power_rule},
    {Prim::FloorDiv,  "floor_div",     2, "",   20, kNumbers,  kRounded,     kJump,       VALUE(floor_div(a, b))},
    {Prim::FloorMod,  "floor_mod",     2, "",   20, kNumbers,  kRounded,     kJump,       VALUE(floor_mod(a, b)), RULE(k == 0 ? g : -g * apply(Prim::FloorDiv, y.operands()))},
    {Prim::Minimum,   "minimum",       2, "",   2,  kNumbers,  kExact,       kJump,       VALUE(smaller(a, b)), extreme_rule},
    {Prim::Maximum,   "maximum",       2, "",   2,  kNumbers,  kExact,       kJump,       VALUE(larger(a, b)), extreme_rule},
    {Prim::Clamp,     "clamp",         3, "",   4,  kNumbers,  kExact,       kJump,       VALUE(smaller(larger(a, b), c)), clamp_rule},
    {Prim::Abs,       "abs",           1, "",   1,  kNumbers,  kExact,       kJump,       VALUE(std::abs(a)), RULE(g * call(Prim::Sign, y[0]))},
    {Prim::Sign,      "sign",          1, "",   3,  kNumbers,  kExact,       kJump,       VALUE((a > 0) - (a < 0))},
    {Prim::Floor,     "floor",         1, "",   1,  kReals,    kExact,       kJump,       VALUE(std::floor(a))},
    {Prim::Ceil,      "ceil",          1, "",   1,  kReals,    kExact,       kJump,       VALUE(std::ceil(a))},
    {Prim::Round,     "round",         1, "",   1,  kReals,    kExact,       kJump,       VALUE(std::nearbyint(a))},
    {Prim::Sqrt,      "sqrt",          1, "",   8,  kReals,    kRounded,     kEdgeAtZero, VALUE(std::sqrt(a)), RULE(g / (number(g, 2) * y))},
    {Prim::Rsqrt,     "rsqrt",         1, "",   14, kReals,    kApproximate, kEdgeAtZero, VALUE(1 / std::sqrt(a)), RULE(number(g, -0.5) * g * (square(y) * y))},
    {Prim::Exp,       "exp",           1, "",   16, kReals,    kApproximate, kSmooth,     VALUE(std::exp(a)), RULE(g * y)},
    {Prim::Expm1,     "expm1",         1, "",   22, kReals,    kApproximate, kSmooth,     VALUE(std::expm1(a)), RULE(g * (y + one(g)))},
    {Prim::Log,       "log",           1, "",   24, kReals,    kApproximate, kEdgeAtZero, VALUE(std::log(a)), RULE(g / y[0])},
    {Prim::Log1p,     "log1p",         1, "",   28, kReals,    kApproximate, kEdge,       VALUE(std::log1p(a)), RULE(g / (y[0] + one(g)))},
    {Prim::Sin,       "sin",           1, "",   24, kReals,    kApproximate, kSmooth,     VALUE(std::sin(a)), RULE(g * call(Prim::Cos, y[0]))},
    {Prim::Cos,       "cos",           1, "",   24, kReals,    kApproximate, kSmooth,     VALUE(std::cos(a)), RULE(g * -call(Prim::Sin, y[0]))},
    {Prim::Tan,       "tan",           1, "",   34, kReals,    kApproximate, kSmooth,     VALUE(std::tan(a)), RULE(g * (one(g) + square(y)))},
    {Prim::Asin,      "asin",          1, "",   30, kReals,    kApproximate, kEdge,       VALUE(std::asin(a)), RULE(g * call(Prim::Rsqrt, (one(g) - y[0]) * (one(g) + y[0])))},
    {Prim::Acos,      "acos",          1, "",   30, kReals,    kApproximate, kEdge,       VALUE(std::acos(a)), RULE(-g * call(Prim::Rsqrt, (one(g) - y[0]) * (one(g) + y[0])))},
    {Prim::Atan,      "atan",          1, "",   30, kReals,    kApproximate, kSmooth,     VALUE(std::atan(a)), RULE(g / (square(y[0]) + one(g)))},
    {Prim::Atan2,     "atan2",         2, "",   40, kReals,    kApproximate, kJump,       VALUE(std::atan2(a, b)), atan2_rule},
    {Prim::Sinh,      "sinh",          1, "",   30, kReals,    kApproximate, kSmooth,     VALUE(std::sinh(a)), RULE(g * call(Prim::Cosh, y[0]))},
    {Prim::Cosh,      "cosh",          1, "",   26, kReals,    kApproximate, kSmooth,     VALUE(std::cosh(a)), RULE(g * call(Prim::Sinh, y[0]))},
    {Prim::Tanh,      "tanh",          1, "",   26, kReals,    kApproximate, kSmooth,     VALUE(std::tanh(a)), RULE(g * (one(g) + -y * y))},
    {Prim::Sigmoid,   "sigmoid",       1, "",   24, kReals,    kApproximate, kSmooth,     VALUE(1 / (1 + std::exp(-a))), RULE(g * (one(g) - y) * y)},
    {Prim::Erf,       "erf",           1, "",   30, kReals,    kApproximate, kSmooth,     VALUE(std::erf(a)), RULE(g * (number(g, kTwoOverRootPi) * call(Prim::Exp, -square(y[0]))))},
    {Prim::Opaque,    "opaque",        1, "",   0,  kNumbers,  kRounded,     kSmooth,     VALUE(a), RULE(g)},
    {Prim::Less,      "less",          2, "<",  1,  kOrdering, kRounded,     kJump,       VALUE(a < b)},
    {Prim::LessEqual, "less_equal",    2, "<=", 1,  kOrdering, kRounded,     kJump,       VALUE(a <= b)},
    {Prim::Equal,     "equal",         2, "==", 1,  kEquality, kRounded,     kJump,       VALUE(a == b)},
    {Prim::NotEqual,  "not_equal",     2, "!=", 1,  kEquality, kRounded,     kJump,       VALUE(a != b)},
    {Prim::IsNan,     "isnan",         1, "",   1,  kRealTest, kRounded,     kJump,       VALUE(std::isnan(a))},
    {Prim::WasRead,   "was_read",      2, "",   1,  kRealTest, kRounded,     kSmooth,     VALUE(a != 0)},
    {Prim::Select,    "select",        3, "",   1,  kChoice,   kExact,       kSmooth,     nullptr, RULE(g)},  // under a guard: see derive/sweep.h
    {Prim::Shift,     "shift",         1, "",   0,  kReals,    kExact,       kSmooth,     VALUE(a)},
    {Prim::Detach,    "detach",        1, "",   0,  kAny,      kExact,       kSmooth,     VALUE(a)},
    {Prim::ToInt,     "to_int",        1, "",   3,  kToInt,    kRounded,     kJump,       VALUE(std::abs(a) < 0x1p63 ? std::trunc(a) : -0x1p63)},
    {Prim::ToFloat32, "to_float32",    1, "",   2,  kReals,    kRounded,     kSmooth,     VALUE(detail::rounding::to_float32(a)), RULE(g)},
    {Prim::ToFloat16, "to_float16",    1, "",   10, kReals,    kRounded,     kSmooth,     VALUE(detail::rounding::to_float16(a)), RULE(g)},
    {Prim::ToBFloat16, "to_bfloat16",  1, "",   10, kReals,    kRounded,     kSmooth,     VALUE(detail::rounding::to_bfloat16(a)), RULE(g)},
    {Prim::Sloped,    "sloped",        3, "",   0,  kReals,    kRounded,     kSmooth,     VALUE(a), RULE(k == 1 ? g * y[2] : Value())},
    {Prim::InverseErf, "inverse_erf",  2, "",   0,  kReals,    kRounded,     kSmooth,     VALUE(a), inverse_erf_rule},
    {Prim::Custom,    "custom",        2, "",   0,  kReals,    kRounded,     kSmooth,     VALUE(a), RULE(g)},
    {Prim::Pullback,  "pullback",      2, "",   0,  kReals,    kRounded,     kSmooth,     VALUE(0 * a), RULE(g)},
    {Prim::Cotangent, "cotangent",     1, "",   0,  kReals,    kRounded,     kSmooth,     VALUE(0 * a)},
    {Prim::Saved,     "saved",         1, "",   0,  kReals,    kRounded,     kSmooth,     VALUE(a)},
    {Prim::Mix,       "mix",           1, "",   24, kIndex},
    {Prim::TopBits,   "top_bits",      1, "",   2,  kIndex},
    {Prim::Either,    "either",        3, "",   0,  kChoice},
    {Prim::And,       "and",           2, "&",  1,  kBits},
    {Prim::Or,        "or",            2, "|",  1,  kBits},
    {Prim::Xor,       "xor",           2, "^",  1,  kBits},
    {Prim::Not,       "not",           1, "!",  1,  kBits},
    {Prim::ToReal,    "to_real",       1, "",   3,  kToReal},
    {Prim::InRange,   "in_range",      2, "",   0,  kIndexTest},  // free in a loop's interior
    {Prim::Wrap,      "wrap_index",    2, "",   0,  kIndex},
    {Prim::Reflect,   "reflect_index", 2, "",   0,  kIndex},
    {Prim::Replicate, "clamp_index",   2, "",   0,  kIndex},
};
// clang-format on

#undef VALUE
#undef RULE

// This does not compile if a primitive has two rows, or if one before the last has none.
constexpr auto kRowOf = [] {
  std::array<const Primitive*, std::size(kRows)> rows{};
  std::array<bool, std::size(kRows)> is_taken{};
  for (const Primitive& row : kRows) {
    const auto id = static_cast<size_t>(row.id);
    if (is_taken.at(id)) throw std::logic_error("a primitive has two rows");
    is_taken[id] = true;
    rows[id] = &row;
  }
  return rows;
}();

}  // namespace

const Primitive& primitive(Prim id) { return *kRowOf.at(static_cast<size_t>(id)); }

std::optional<Type> result_type(Prim prim, const Values& operands) {
  const Primitive& row = primitive(prim);
  const TypeRule& rule = row.types;
  if (operands.size() != static_cast<size_t>(row.arity)) return std::nullopt;
  const Type type = operands.back().type();
  for (size_t k = 0; k < operands.size(); ++k) {
    if (operands[k].type() != (k == 0 && rule.has_condition ? Type::Bool : type)) return {};
  }
  const bool is_taken = (type == Type::Real && rule.takes_real) ||
                        (type == Type::Int && rule.takes_int) ||
                        (type == Type::Bool && rule.takes_bool);
  return is_taken ? std::optional(rule.gives.value_or(type)) : std::nullopt;
}

std::optional<Prim> find_primitive(std::string_view name) {
  for (const Primitive& row : kRows) {
    if (row.name == name) return row.id;
  }
  return std::nullopt;
}

}  // namespace torch_ops
