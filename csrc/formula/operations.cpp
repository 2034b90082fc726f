#include "formula/operations.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "formula/special.h"
#include "ir/build.h"
#include "ir/elements.h"
#include "ir/polynomial.h"

namespace torch_ops {
namespace {

// Operands are promoted to a common type, which is at least `narrowest`.
struct Operation {
  size_t arity;
  Type narrowest;
  Value (*build)(Program& program, const Values& operands);
};

template <Prim kPrim>
Value plain(Program& /*program*/, const Values& x) {
  return apply(kPrim, x);
}

template <Prim kPrim>
Value swapped(Program& /*program*/, const Values& x) {
  return apply(kPrim, {x[1], x[0]});
}

template <Prim kPrim, Prim kOnBools>
Value or_logical(Program& /*program*/, const Values& x) {
  return apply(x[0].type() == Type::Bool ? kOnBools : kPrim, x);
}

template <Prim kPrim>
Value on_reals_only(Program& /*program*/, const Values& x) {
  return x[0].type() == Type::Real ? apply(kPrim, x) : x[0];
}

template <Prim kPrim>
Value signed_only(Program& /*program*/, const Values& x) {
  if (x[0].type() == Type::Bool) {
    throw FormulaTypeError(
        "`-` needs numbers, got bools: use `~` or `^` for logic, or convert with .long()");
  }
  return apply(kPrim, x);
}

template <Prim kPrim>
Value bitwise(Program& /*program*/, const Values& x) {
  if (x[0].type() == Type::Real) {
    throw FormulaTypeError(
        "`&`, `|`, `^` and `~` need bools or integers, got a float: they bind more tightly than "
        "comparisons, so write (a < b) & (c < d)");
  }
  return apply(kPrim, x);
}

template <Prim kPrim>
Value dividing(Program& program, const Values& x) {
  const Value result = apply(kPrim, x);
  if (result.type() == Type::Real) return result;
  return unless(program, equal(x[1], program.graph->integer(0)),
                {false, "integer division or remainder by zero: guard it with to.where"}, {},
                result);
}

Value add(Program& /*program*/, const Values& x) {
  return x[0].type() == Type::Bool ? x[0] | x[1] : x[0] + x[1];
}

// By squaring, over the bits of the exponent. A negative one gives PyTorch's truncated reciprocal.
Value integer_power(Graph& graph, Value base, Value exponent) {
  if (exponent.is_constant() && exponent.integer() < 0) {
    throw FormulaTypeError(
        "an integer to a negative power is no integer: convert it with .float()");
  }
  const Value zero = graph.integer(0);
  const Value one = graph.integer(1);
  Value result = one;
  Value square = base;
  for (int bit = 0; bit < 63; ++bit) {
    const int64_t mask = int64_t{1} << bit;
    if (!exponent.is_constant()) {
      result = result * select(equal(exponent & graph.integer(mask), zero), one, square);
    } else if (exponent.integer() < mask) {
      return result;
    } else if ((exponent.integer() & mask) != 0) {
      result = result * square;
    }
    square = square * square;
  }
  return select(less(exponent, zero) & not_equal(apply(Prim::Abs, {base}), one), zero, result);
}

Value power(Program& program, const Values& x) {
  return x[0].type() == Type::Real ? apply(Prim::Pow, x)
                                   : integer_power(*program.graph, x[0], x[1]);
}

// Unlike maximum and minimum, a one-sided clamp has slope 1 at its bound.
template <bool kIsLower>
Value clamp_one_side(Program& program, const Values& x) {
  if (x[0].type() == Type::Int) return apply(kIsLower ? Prim::Maximum : Prim::Minimum, x);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return kIsLower ? apply(Prim::Clamp, {x[0], x[1], program.graph->real(kInfinity)})
                  : apply(Prim::Clamp, {x[0], program.graph->real(-kInfinity), x[1]});
}

Value is_nan(Program& program, const Values& x) {
  return x[0].type() == Type::Real ? apply(Prim::IsNan, x) : program.graph->boolean(false);
}

template <Type kType>
Value convert(Program& /*program*/, const Values& x) {
  return cast(x[0], kType);
}

Value to_float(Program& program, const Values& x) {
  const Value real = cast(x[0], Type::Real);
  return program.format == Format::One ? real : widened(real);
}

template <Value (*kFunction)(Value)>
Value special(Program& /*program*/, const Values& x) {
  return kFunction(x[0]);
}

// As in PyTorch, a count outside 0 to 63 shifts every bit out.
template <bool kIsLeft>
Value shift(Program& program, const Values& x) {
  if (x[0].type() == Type::Real) {
    throw FormulaTypeError("`<<` and `>>` need integers, got a float: convert it with .long()");
  }
  Graph& graph = *program.graph;
  const auto by = [&](Value value, int64_t bits) {
    if (kIsLeft) return value * graph.integer(static_cast<int64_t>(uint64_t{1} << bits));
    if (bits < 63) return apply(Prim::FloorDiv, {value, graph.integer(int64_t{1} << bits)});
    return -apply(Prim::ToInt, {less(value, graph.integer(0))});
  };
  const Value count = x[1];
  const Value is_within = in_range(count, graph.integer(64));
  const Value emptied = kIsLeft ? graph.integer(0) : by(x[0], 63);
  if (count.is_constant()) return is_within.is_constant(1) ? by(x[0], count.integer()) : emptied;
  Value factor = graph.integer(1);
  for (int64_t bit = 1; bit < 64; bit *= 2) {
    const Value is_clear = equal(count & graph.integer(bit), graph.integer(0));
    factor = select(is_clear, factor, factor * graph.integer(int64_t{1} << bit));
  }
  if (kIsLeft) return select(is_within, x[0] * factor, emptied);
  return select(in_range(count, graph.integer(63)), apply(Prim::FloorDiv, {x[0], factor}), emptied);
}

// (key, counter): the key of one member of a family of random streams.
Value next_key(Program& program, const Values& x) {
  constexpr auto kGoldenRatio = static_cast<int64_t>(0x9e3779b97f4a7c15U);
  return apply(Prim::Mix, {x[0] + x[1] * program.graph->integer(kGoldenRatio)});
}

// In [0, 1), with 24 bits in any dtype.
Value uniform(Program& program, const Values& x) {
  return cast(apply(Prim::TopBits, x), Type::Real) * program.graph->real(0x1p-24);
}

// The rest are for sizes and indices that the tracer makes itself, and raise nothing.

Value quotient(Program& /*program*/, const Values& x) {
  const Value exact = exact_quotient(x[0], x[1]);
  return exact ? exact : apply(Prim::FloorDiv, x);
}

Value same_size(Program& program, const Values& x) {
  return Polynomial(x[0]) == Polynomial(x[1]) ? program.graph->boolean(true) : equal(x[0], x[1]);
}

// A loop is empty below 0 anyway, and more can be proved about it without the maximum.
Value unclamped(Program& /*program*/, const Values& x) {
  return x[0].is(Prim::Maximum) && x[0][1].is_constant(0) ? x[0][0] : x[0];
}

// (index, size): the index, which raises IndexError outside the size.
Value checked_index(Program& program, const Values& x) {
  return unless(program, ~in_range(x[0], x[1]),
                {true, "index {} is out of range for an axis of size {}"}, x, x[0]);
}

template <Prim kPrim>
Value of_load(Program& /*program*/, const Values& x) {
  const auto is_load = [](Value operand) { return operand.kind() == Kind::Load; };
  if (!std::all_of(x.begin(), x.end(), is_load)) throw FormulaTypeError("expected an element");
  return apply(kPrim, x);
}

// Each approximate primitive that is not listed here is an operation on reals, by its own name.
const std::unordered_map<std::string_view, Operation> kOperations = {
    {"add", {2, Type::Bool, add}},
    {"sub", {2, Type::Bool, signed_only<Prim::Sub>}},
    {"neg", {1, Type::Bool, signed_only<Prim::Neg>}},
    {"mul", {2, Type::Bool, or_logical<Prim::Mul, Prim::And>}},
    {"div", {2, Type::Real, plain<Prim::Div>}},
    {"pow", {2, Type::Int, power}},
    {"floor_divide", {2, Type::Int, dividing<Prim::FloorDiv>}},
    {"remainder", {2, Type::Int, dividing<Prim::FloorMod>}},
    {"lt", {2, Type::Int, plain<Prim::Less>}},
    {"le", {2, Type::Int, plain<Prim::LessEqual>}},
    {"gt", {2, Type::Int, swapped<Prim::Less>}},
    {"ge", {2, Type::Int, swapped<Prim::LessEqual>}},
    {"eq", {2, Type::Int, plain<Prim::Equal>}},
    {"ne", {2, Type::Int, plain<Prim::NotEqual>}},
    {"bitwise_and", {2, Type::Bool, bitwise<Prim::And>}},
    {"bitwise_or", {2, Type::Bool, bitwise<Prim::Or>}},
    {"bitwise_xor", {2, Type::Bool, bitwise<Prim::Xor>}},
    {"bitwise_not", {1, Type::Bool, bitwise<Prim::Not>}},
    {"minimum", {2, Type::Bool, or_logical<Prim::Minimum, Prim::And>}},
    {"maximum", {2, Type::Bool, or_logical<Prim::Maximum, Prim::Or>}},
    {"clamp", {3, Type::Int, plain<Prim::Clamp>}},
    {"clamp_min", {2, Type::Int, clamp_one_side<true>}},
    {"clamp_max", {2, Type::Int, clamp_one_side<false>}},
    {"abs", {1, Type::Int, plain<Prim::Abs>}},
    {"sign", {1, Type::Int, plain<Prim::Sign>}},
    {"floor", {1, Type::Bool, on_reals_only<Prim::Floor>}},
    {"ceil", {1, Type::Bool, on_reals_only<Prim::Ceil>}},
    {"round", {1, Type::Bool, on_reals_only<Prim::Round>}},
    {"detach", {1, Type::Bool, on_reals_only<Prim::Detach>}},
    {"isnan", {1, Type::Bool, is_nan}},
    {"sqrt", {1, Type::Real, plain<Prim::Sqrt>}},
    {"float", {1, Type::Bool, to_float}},
    {"long", {1, Type::Bool, convert<Type::Int>}},
    {"bool", {1, Type::Bool, convert<Type::Bool>}},
    {"to_float32", {1, Type::Real, plain<Prim::ToFloat32>}},
    {"to_float16", {1, Type::Real, plain<Prim::ToFloat16>}},
    {"to_bfloat16", {1, Type::Real, plain<Prim::ToBFloat16>}},
    {"bitwise_left_shift", {2, Type::Int, shift<true>}},
    {"bitwise_right_shift", {2, Type::Int, shift<false>}},
    {"erfc", {1, Type::Real, special<erfc>}},
    {"erfcx", {1, Type::Real, special<erfcx>}},
    {"erfinv", {1, Type::Real, special<erfinv>}},
    {"lgamma", {1, Type::Real, special<lgamma>}},
    {"digamma", {1, Type::Real, special<digamma>}},
    {"next_key", {2, Type::Int, next_key}},
    {"uniform", {1, Type::Int, uniform}},
    {"shift", {1, Type::Real, plain<Prim::Shift>}},
    {"sloped", {3, Type::Real, plain<Prim::Sloped>}},
    {"custom", {2, Type::Real, of_load<Prim::Custom>}},
    {"pullback", {2, Type::Real, plain<Prim::Pullback>}},
    {"cotangent", {1, Type::Real, of_load<Prim::Cotangent>}},
    {"saved", {1, Type::Real, of_load<Prim::Saved>}},
    {"quotient", {2, Type::Int, quotient}},
    {"same_size", {2, Type::Int, same_size}},
    {"unclamped", {1, Type::Int, unclamped}},
    {"checked_index", {2, Type::Int, checked_index}},
    {"in_range", {2, Type::Int, plain<Prim::InRange>}},
    {"circular", {2, Type::Int, plain<Prim::Wrap>}},
    {"reflect", {2, Type::Int, plain<Prim::Reflect>}},
    {"replicate", {2, Type::Int, plain<Prim::Replicate>}},
};

Value where(Value condition, Value a, Value b) {
  if (condition.type() != Type::Bool) {
    throw FormulaTypeError("the condition of to.where must be a bool, got " +
                           with_article(condition.type()) + ": compare it, as in x != 0");
  }
  const Type type = promote(a.type(), b.type());
  const Value taken = cast(a, type);
  return select(condition, taken, cast(b, type));
}

Values promoted(std::string_view name, Values operands, size_t arity, Type type) {
  if (arity != operands.size()) {
    throw FormulaTypeError(std::string(name) + " takes " + std::to_string(arity) +
                           " operands in a formula, but got " + std::to_string(operands.size()));
  }
  for (Value operand : operands) type = promote(type, operand.type());
  for (Value& operand : operands) operand = cast(operand, type);
  return operands;
}

}  // namespace

Value operate(Program& program, std::string_view name, Values operands) {
  if (name == "where" && operands.size() == 3) return where(operands[0], operands[1], operands[2]);
  if (name == "either" && result_type(Prim::Either, operands) == Type::Int) {
    return apply(Prim::Either, std::move(operands));
  }
  const auto found = kOperations.find(name);
  if (found != kOperations.end()) {
    const Operation& operation = found->second;
    return operation.build(program, promoted(name, operands, operation.arity, operation.narrowest));
  }
  const std::optional<Prim> prim = find_primitive(name);
  if (!prim || primitive(*prim).accuracy != Accuracy::Approximate) {
    throw FormulaTypeError("formulas have no operation " + std::string(name) +
                           "; spell it with operators, to.where and the functions in torch_ops");
  }
  return apply(*prim, promoted(name, std::move(operands), primitive(*prim).arity, Type::Real));
}

Type promote(Type a, Type b) {
  if (a == Type::Real || b == Type::Real) return Type::Real;
  return a == Type::Int || b == Type::Int ? Type::Int : Type::Bool;
}

Value cast(Value value, Type type) {
  if (value.type() == type) return value;
  if (type == Type::Bool) return not_equal(value, value.graph().zero(value.type()));
  return apply(type == Type::Real ? Prim::ToReal : Prim::ToInt, {value});
}

std::string with_article(Type type) {
  if (type == Type::Real) return "a float";
  return type == Type::Int ? "an integer" : "a bool";
}

Value unless(Program& program, Value failed, const Fault& fault, const Values& reported,
             Value value) {
  if (failed.is_constant() && failed.integer() == 0) return value;
  std::vector<Fault>& faults = program.faults;
  const auto known = std::find_if(faults.begin(), faults.end(), [&](const Fault& other) {
    return other.message == fault.message;
  });
  const int64_t id = known - faults.begin();
  if (known == faults.end()) faults.push_back(fault);
  return checked(value, failed, id, reported);
}

}  // namespace torch_ops
