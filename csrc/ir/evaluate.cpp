#include "ir/evaluate.h"

#include <torch_ops/detail/integers.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace torch_ops {
namespace {

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Scalar real(double value) { return {value, 0}; }
Scalar integer(int64_t value) { return {0, value}; }
Scalar truth(bool value) { return {0, value ? 1 : 0}; }

int64_t wrapping_fma(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) +
                              static_cast<uint64_t>(c));
}

int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return wrapping_fma(a, b, 0);
  return a / b - (floor_mod(a, b) != a % b ? 1 : 0);
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits /= 2) {
    if (bits % 2 == 1) result = wrapping_fma(result, base, 0);
    base = wrapping_fma(base, base, 0);
  }
  return result;
}

int64_t reflect(int64_t index, int64_t size) {
  if (size <= 1) return 0;
  const int64_t phase = floor_mod(index, 2 * size - 2);
  return std::min(phase, 2 * size - 2 - phase);
}

Scalar on_reals(Prim prim, double a, double b, double c) {
  const Primitive& row = primitive(prim);
  const double value = row.on_reals(a, b, c);
  return row.types.gives ? integer(static_cast<int64_t>(value)) : real(value);
}

// clang-format off
Scalar on_integers(Prim prim, int64_t a, int64_t b, int64_t c) {
  switch (prim) {
    case Prim::Add: return integer(wrapping_fma(a, 1, b));
    case Prim::Sub: return integer(wrapping_fma(b, -1, a));
    case Prim::Mul: return integer(wrapping_fma(a, b, 0));
    case Prim::Neg: return integer(wrapping_fma(a, -1, 0));
    case Prim::Pow: return integer(power(a, b));
    case Prim::FloorDiv: return integer(floor_div(a, b));
    case Prim::FloorMod: return integer(floor_mod(a, b));
    case Prim::Minimum: return integer(std::min(a, b));
    case Prim::Maximum: return integer(std::max(a, b));
    case Prim::Clamp: return integer(std::min(std::max(a, b), c));
    case Prim::Abs: return integer(wrapping_fma(a, a < 0 ? -1 : 1, 0));
    case Prim::Sign: return integer(std::clamp<int64_t>(a, -1, 1));
    case Prim::Less: return truth(a < b);
    case Prim::LessEqual: return truth(a <= b);
    case Prim::Equal: return truth(a == b);
    case Prim::NotEqual: return truth(a != b);
    case Prim::And: return integer(a & b);
    case Prim::Or: return integer(a | b);
    case Prim::Xor: return integer(a ^ b);
    case Prim::Not: return integer(~a);
    case Prim::Mix: return integer(detail::integers::mix(a));
    case Prim::TopBits: return integer(detail::integers::top_bits(a));
    case Prim::Detach: case Prim::Opaque: case Prim::ToInt: return integer(a);
    case Prim::ToReal: return real(static_cast<double>(a));
    case Prim::InRange: return truth(0 <= a && a < b);
    case Prim::Wrap: return integer(b > 0 ? floor_mod(a, b) : 0);
    case Prim::Reflect: return integer(reflect(a, b));
    case Prim::Replicate: return integer(b > 0 ? std::clamp<int64_t>(a, 0, b - 1) : 0);
    default: throw std::logic_error(std::string(primitive(prim).name) + " takes no integers");
  }
}
// clang-format on

}  // namespace

Scalar identity_scalar(Combine combine) {
  if (combine == Combine::Max) return {-kInfinity, kLowest};
  if (combine == Combine::Min) return {kInfinity, kHighest};
  return {};
}

Scalar combine_scalars(Combine combine, Type type, Scalar a, Scalar b) {
  if (combine == Combine::Set) return b;
  const Prim extreme = combine == Combine::Max ? Prim::Maximum : Prim::Minimum;
  const Prim prim = combine == Combine::Add ? Prim::Add : extreme;
  return type == Type::Real ? on_reals(prim, a.real, b.real, 0)
                            : on_integers(prim, a.integer, b.integer, 0);
}

Evaluator::Evaluator(const Program& program, std::vector<int64_t> sizes,
                     std::vector<Scalar> attributes, Load load, int64_t most_steps)
    : program_(program),
      sizes_(std::move(sizes)),
      attributes_(std::move(attributes)),
      load_(std::move(load)),
      slots_(program.graph->node_count()),
      steps_left_(most_steps) {}

Scalar Evaluator::operator()(Value root) {
  if (root.id() >= slots_.size()) slots_.resize(program_.graph->node_count());
  if (is_current(root)) return known(root);
  Values pending = {root};
  while (!pending.empty()) {
    const Value node = pending.back();
    if (const Value operand = missing_operand(node)) {
      pending.push_back(operand);
    } else {
      define(node, compute(node));
      pending.pop_back();
    }
  }
  return known(root);
}

void Evaluator::for_each(Value variable, int64_t begin, int64_t end,
                         const std::function<void()>& visit) {
  const Slot shadowed = slots_[variable.id()];
  for (int64_t index = begin; index < end; ++index) {
    if (--steps_left_ < 0) throw LimitError("the interpreter has taken too many steps");
    slots_[variable.id()] = {{0, index}, ++clock_};
    visit();
  }
  slots_[variable.id()] = shadowed;
}

void Evaluator::for_each_point(const Values& variables, size_t first,
                               const std::function<void()>& visit) {
  if (first == variables.size()) return visit();
  const Value variable = variables[first];
  for_each(variable, integer(variable[0]), integer(variable[1]),
           [&] { for_each_point(variables, first + 1, visit); });
}

void Evaluator::for_each_step(int64_t loop, const std::function<void()>& visit) {
  const StepLoop& steps = program_.loops[loop];
  const int64_t begin = integer(steps.begin);
  const int64_t end = integer(steps.end);
  for (int64_t step = begin; step < end; ++step) {
    if (--steps_left_ < 0) throw LimitError("the interpreter has taken too many steps");
    current_steps_[loop] = steps.is_reversed ? begin + end - 1 - step : step;
    forget();
    visit();
  }
}

void Evaluator::define(Value node, Scalar result) {
  slots_[node.id()] = {result, newest_binding(node)};
}

void Evaluator::raise(int64_t fault, const Values& reported) {
  std::string message = program_.faults[fault].message;
  for (const Value value : reported) {
    const size_t hole = message.find("{}");
    if (hole == std::string::npos) break;
    message.replace(hole, 2, std::to_string(integer(value)));
  }
  if (program_.faults[fault].is_index_error) throw std::out_of_range(message);
  throw std::runtime_error(message);
}

int64_t Evaluator::newest_binding(Value node) const {
  int64_t newest = oldest_;
  for (const Value variable : node.free_variables()) {
    newest = std::max(newest, slots_[variable.id()].stamp);
  }
  return newest;
}

bool Evaluator::is_current(Value node) const {
  return node.kind() == Kind::Variable || slots_[node.id()].stamp == newest_binding(node);
}

// An operand that `node` still needs. The side not taken is never evaluated, so raises nothing.
Value Evaluator::missing_operand(Value node) const {
  if (node.kind() == Kind::Reduce) return {};
  if (node.is(Prim::Select)) {
    if (!is_current(node[0])) return node[0];
    return is_current(side_taken(node)) ? Value() : side_taken(node);
  }
  for (const Value operand : node.operands()) {
    if (!is_current(operand)) return operand;
  }
  return {};
}

Scalar Evaluator::compute(Value node) {
  switch (node.kind()) {
    case Kind::Constant:
      return node.type() == Type::Real ? real(node.real()) : Scalar{0, node.integer()};
    case Kind::Size:
      return {0, sizes_.at(node.integer())};
    case Kind::Attribute: {
      const auto derived = program_.derived_attributes.find(node.integer());
      return derived == program_.derived_attributes.end() ? attributes_.at(node.integer())
                                                          : (*this)(derived->second);
    }
    case Kind::Variable:
      return known(node);
    case Kind::Step:
      return {0, current_steps_.at(node.integer())};
    case Kind::Affine: {
      int64_t total = node.integer();
      for (size_t k = 0; k < node.operands().size(); ++k) {
        total = wrapping_fma(node.coefficients()[k], known(node[k]).integer, total);
      }
      return {0, total};
    }
    case Kind::Apply:
      return compute_application(node);
    case Kind::Load:
    case Kind::Read:
      return load_(node);
    case Kind::Reduce: {
      Scalar total = identity_scalar(node.combine());
      for_each_point(node.operands(), 1, [&] {
        total = combine_scalars(node.combine(), node.type(), total, (*this)(node[0]));
      });
      return total;
    }
    case Kind::Checked:
      if (known(node[1]).integer == 0) return known(node[0]);
      raise(node.integer(), {node.operands().begin() + 2, node.operands().end()});
  }
  return {};
}

Scalar Evaluator::compute_application(Value node) {
  if (node.type() == Type::Real) instructions_ += primitive(node.prim()).cost;
  if (node.is(Prim::Select)) return known(side_taken(node));
  std::array<Scalar, 3> in{};
  for (size_t k = 0; k < node.operands().size(); ++k) in.at(k) = known(node[k]);
  if (node.is(Prim::Either)) return in[2];
  const Type type = node[0].type();
  if (type == Type::Real) return on_reals(node.prim(), in[0].real, in[1].real, in[2].real);
  if (type == Type::Bool && node.is(Prim::Not)) return truth(in[0].integer == 0);
  return on_integers(node.prim(), in[0].integer, in[1].integer, in[2].integer);
}

}  // namespace torch_ops
