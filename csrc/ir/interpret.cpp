#include "ir/interpret.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "ir/validate.h"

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
    case Prim::Detach: case Prim::ToInt: return integer(a);
    case Prim::ToReal: return real(static_cast<double>(a));
    case Prim::InRange: return truth(0 <= a && a < b);
    case Prim::Wrap: return integer(b > 0 ? floor_mod(a, b) : 0);
    case Prim::Reflect: return integer(reflect(a, b));
    case Prim::Replicate: return integer(b > 0 ? std::clamp<int64_t>(a, 0, b - 1) : 0);
    default: throw std::logic_error(std::string(primitive(prim).name) + " takes no integers");
  }
}
// clang-format on

Scalar neutral(Combine combine) {
  if (combine == Combine::Max) return {-kInfinity, kLowest};
  if (combine == Combine::Min) return {kInfinity, kHighest};
  return {};
}

Scalar merge(Combine combine, Type type, Scalar a, Scalar b) {
  if (combine == Combine::Set) return b;
  const Prim extreme = combine == Combine::Max ? Prim::Maximum : Prim::Minimum;
  const Prim prim = combine == Combine::Add ? Prim::Add : extreme;
  return type == Type::Real ? on_reals(prim, a.real, b.real, 0)
                            : on_integers(prim, a.integer, b.integer, 0);
}

class Interpreter {
 public:
  Interpreter(const Program& program, const std::vector<int64_t>& sizes,
              const std::vector<Scalar>& attributes, Counts& counts)
      : program_(program),
        sizes_(sizes),
        attributes_(attributes),
        counts_(counts),
        slots_(program.graph->node_count()),
        arrays_(program.buffers.size()) {}

  std::vector<Array> run(const std::vector<std::vector<Scalar>>& inputs) {
    for (const auto& [position, value] : program_.derived_attributes) {
      attributes_.at(position) = evaluate(value);
    }
    allocate(inputs);
    for (const Store& store : program_.stores) {
      for_each_point(store.domain, 0, [&] { execute(store); });
    }
    std::vector<Array> outputs;
    for (const int64_t id : program_.buffers_with(Role::Output)) outputs.push_back(arrays_[id]);
    return outputs;
  }

 private:
  // A variable's stamp tells its bindings apart. Any other slot is current while its stamp equals
  // the newest among its free variables.
  struct Slot {
    Scalar value;
    int64_t stamp = -1;
  };

  void allocate(const std::vector<std::vector<Scalar>>& inputs) {
    size_t next_input = 0;
    for (size_t id = 0; id < arrays_.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      Array& array = arrays_[id];
      size_t count = 1;
      for (Value size : buffer.shape) {
        array.shape.push_back(std::max<int64_t>(evaluate(size).integer, 0));
        if (__builtin_mul_overflow(count, array.shape.back(), &count)) throw std::bad_alloc();
      }
      if (buffer.role != Role::Input) {
        array.elements.resize(count);
      } else if (next_input < inputs.size() && inputs[next_input].size() == count) {
        array.elements = inputs[next_input++];
      } else {
        throw std::invalid_argument("expected " + std::to_string(count) + " elements for " +
                                    buffer.name);
      }
    }
    for (const Store& store : program_.stores) {
      if (store.is_check()) continue;
      std::vector<Scalar>& elements = arrays_[store.buffer].elements;
      std::fill(elements.begin(), elements.end(), neutral(store.combine));
    }
  }

  void for_each_point(const Values& variables, size_t axis, const std::function<void()>& visit) {
    if (axis == variables.size()) return visit();
    const Value variable = variables[axis];
    const int64_t begin = evaluate(variable[0]).integer;
    const int64_t end = evaluate(variable[1]).integer;
    const Slot shadowed = slots_[variable.id()];
    for (int64_t index = begin; index < end; ++index) {
      ++counts_.steps;
      slots_[variable.id()] = {integer(index), ++clock_};
      for_each_point(variables, axis + 1, visit);
    }
    slots_[variable.id()] = shadowed;
  }

  void execute(const Store& store) {
    if (evaluate(store.guard).integer == 0) return;
    if (store.is_check()) raise(store.fault, store.indices);
    const Scalar value = evaluate(store.value);
    if (Scalar* target = element(store.buffer, store.indices)) {
      ++counts_.writes;
      *target = merge(store.combine, store.value.type(), *target, value);
    }
  }

  [[noreturn]] void raise(int64_t id, const Values& reported) {
    const Fault& fault = program_.faults[id];
    std::string message = fault.message;
    for (Value value : reported) {
      const size_t hole = message.find("{}");
      if (hole == std::string::npos) break;
      message.replace(hole, 2, std::to_string(evaluate(value).integer));
    }
    if (fault.is_index_error) throw std::out_of_range(message);
    throw std::runtime_error(message);
  }

  Scalar* element(int64_t buffer, const Values& indices) {
    Array& array = arrays_[buffer];
    int64_t offset = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const int64_t index = evaluate(indices[axis]).integer;
      if (index < 0 || index >= array.shape[axis]) return nullptr;
      offset = offset * array.shape[axis] + index;
    }
    return &array.elements[offset];
  }

  int64_t newest_binding(Value node) const {
    int64_t newest = 0;
    for (Value variable : node.free_variables()) {
      newest = std::max(newest, slots_[variable.id()].stamp);
    }
    return newest;
  }

  bool is_current(Value node) const {
    return node.kind() == Kind::Variable || slots_[node.id()].stamp == newest_binding(node);
  }

  Scalar known(Value node) const { return slots_[node.id()].value; }
  Value side_taken(Value select) const { return select[known(select[0]).integer != 0 ? 1 : 2]; }

  // An operand that `node` still needs. The side not taken is never evaluated, so raises nothing.
  Value missing_operand(Value node) const {
    if (node.kind() == Kind::Reduce) return {};
    if (node.is(Prim::Select)) {
      if (!is_current(node[0])) return node[0];
      return is_current(side_taken(node)) ? Value() : side_taken(node);
    }
    for (Value operand : node.operands()) {
      if (!is_current(operand)) return operand;
    }
    return {};
  }

  Scalar evaluate(Value root) {
    if (is_current(root)) return known(root);
    Values pending = {root};
    while (!pending.empty()) {
      const Value node = pending.back();
      if (const Value operand = missing_operand(node)) {
        pending.push_back(operand);
      } else {
        const Scalar value = compute(node);
        slots_[node.id()] = {value, newest_binding(node)};
        pending.pop_back();
      }
    }
    return known(root);
  }

  Scalar compute(Value node) {
    counts_.instructions += node.kind() == Kind::Apply ? 1 : 0;
    counts_.loads += node.kind() == Kind::Load ? 1 : 0;
    switch (node.kind()) {
      case Kind::Constant:
        return node.type() == Type::Real ? real(node.real()) : integer(node.integer());
      case Kind::Size:
        return integer(sizes_.at(node.integer()));
      case Kind::Attribute:
        return attributes_.at(node.integer());
      case Kind::Variable:
        return known(node);
      case Kind::Affine: {
        int64_t total = node.integer();
        for (size_t k = 0; k < node.operands().size(); ++k) {
          total = wrapping_fma(node.coefficients()[k], known(node[k]).integer, total);
        }
        return integer(total);
      }
      case Kind::Apply:
        return compute_application(node);
      case Kind::Load: {
        const Scalar* found = element(node.integer(), node.operands());
        return found != nullptr ? *found : Scalar();
      }
      case Kind::Reduce: {
        Scalar total = neutral(node.combine());
        for_each_point(node.operands(), 1, [&] {
          total = merge(node.combine(), node.type(), total, evaluate(node[0]));
        });
        return total;
      }
      case Kind::Checked:
        if (known(node[1]).integer == 0) return known(node[0]);
        raise(node.integer(), {node.operands().begin() + 2, node.operands().end()});
    }
    return {};
  }

  Scalar compute_application(Value node) const {
    if (node.is(Prim::Select)) return known(side_taken(node));
    std::array<Scalar, 3> in{};
    for (size_t k = 0; k < node.operands().size(); ++k) in.at(k) = known(node[k]);
    const Type type = node[0].type();
    if (type == Type::Real) return on_reals(node.prim(), in[0].real, in[1].real, in[2].real);
    if (type == Type::Bool && node.is(Prim::Not)) return truth(in[0].integer == 0);
    return on_integers(node.prim(), in[0].integer, in[1].integer, in[2].integer);
  }

  const Program& program_;
  const std::vector<int64_t>& sizes_;
  std::vector<Scalar> attributes_;
  Counts& counts_;
  std::vector<Slot> slots_;
  std::vector<Array> arrays_;
  int64_t clock_ = 0;
};

}  // namespace

std::vector<Array> interpret(const Program& program, const std::vector<int64_t>& sizes,
                             const std::vector<Scalar>& attributes,
                             const std::vector<std::vector<Scalar>>& inputs, Counts& counts) {
  validate(program);
  if (sizes.size() != program.sizes.size() || attributes.size() != program.attributes.size()) {
    throw std::invalid_argument("expected a value for each size and attribute of the program");
  }
  return Interpreter(program, sizes, attributes, counts).run(inputs);
}

}  // namespace torch_ops
