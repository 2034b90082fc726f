#include "loops/round_compared_numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <unordered_map>

#include "ir/build.h"
#include "ir/elements.h"
#include "signature/dtype.h"

namespace torch_ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Precision {
  int fraction_bits;
  int lowest_exponent;  // of a normal number

  double largest() const {
    return std::ldexp(2 - std::ldexp(1, -fraction_bits), 1 - lowest_exponent);
  }
};

constexpr Precision kFloat32 = {23, -126};

Precision precision_of(DType dtype) {
  if (dtype == TORCH_OPS_FLOAT16) return {10, -14};
  return dtype == TORCH_OPS_BFLOAT16 ? Precision{7, -126} : kFloat32;
}

// PyTorch converts by way of float32, and so do both versions of `rounded`.
double rounded(double number, DType dtype) {
  if (number == 0 || !std::isfinite(number)) return number;
  const int exponent = std::ilogb(number);
  for (const Precision precision : {kFloat32, precision_of(dtype)}) {
    const int last_bit = std::max(exponent, precision.lowest_exponent) - precision.fraction_bits;
    number = std::ldexp(std::nearbyint(std::ldexp(number, -last_bit)), last_bit);
  }
  return std::abs(number) > precision_of(dtype).largest() ? number * kInfinity : number;
}

// Each step is exact, so the result is the same in float32 and in float64.
Value rounded(Value number, DType dtype) {
  Graph& graph = number.graph();
  if (number.is_constant()) return graph.real(rounded(number.real(), dtype));
  const auto two_to = [&graph](int exponent) { return graph.real(std::ldexp(1, exponent)); };

  // The largest power of two below the number, by bisection over float32's exponents.
  const Value magnitude = apply(Prim::Abs, {number});
  const Value middle = two_to(kFloat32.lowest_exponent + 128);
  const Value lowest = two_to(kFloat32.lowest_exponent);
  Value power = select(less(middle, magnitude), middle, lowest);
  for (int step = 64; step > 0; step /= 2) {
    const Value higher = power * two_to(step);
    power = select(less(higher, magnitude), higher, power);
  }
  for (const Precision precision : {kFloat32, precision_of(dtype)}) {
    power = apply(Prim::Maximum, {power, two_to(precision.lowest_exponent)});
    const Value fraction = number / power;
    const Value steps = apply(Prim::Round, {fraction * two_to(precision.fraction_bits)});
    number = steps * two_to(-precision.fraction_bits) * power;
  }
  const Value largest = graph.real(precision_of(dtype).largest());
  const Value overflows = less(largest, apply(Prim::Abs, {number}));
  return select(overflows, number * graph.real(kInfinity), number);
}

// The values that are exact in some dtype narrower than the one that the kernel computes in.
class Elements {
 public:
  Elements(const Program& program, const Variant& variant) : buffers_(program.buffers.size()) {
    const std::vector<int64_t> inputs = program.buffers_with(Role::Input);
    for (size_t k = 0; k < inputs.size(); ++k) {
      const DType dtype = variant.tensors.at(k).dtype;
      const bool is_narrow = is_floating(dtype) && dtype < variant.compute;
      if (is_narrow && program.buffers[inputs[k]].type == Type::Real) buffers_[inputs[k]] = dtype;
    }
    std::vector<int> store_counts(program.buffers.size());
    for (const Store& store : program.stores) {
      if (!store.is_check()) ++store_counts[store.buffer];
    }
    for (const Store& store : program.stores) {
      const auto is_new = [this](Value value) { return dtypes_.count(value) == 0; };
      for (const Value value : topological(store.roots(), is_new)) dtypes_[value] = derive(value);
      if (!store.is_check() && store.combine == Combine::Set && store_counts[store.buffer] == 1) {
        buffers_[store.buffer] = dtype_of(store.value);
      }
    }
  }

  std::optional<DType> dtype_of(Value value) const {
    const auto found = dtypes_.find(value);
    return found == dtypes_.end() ? std::nullopt : found->second;
  }

 private:
  std::optional<DType> derive(Value value) const {
    if (value.kind() == Kind::Load) return buffers_[value.integer()];
    if (value.is(Prim::ToFloat16)) return TORCH_OPS_FLOAT16;
    if (value.is(Prim::ToBFloat16)) return TORCH_OPS_BFLOAT16;
    if (value.is(Prim::ToFloat32)) return TORCH_OPS_FLOAT32;
    const Values operands = exact_operands(value);
    std::optional<DType> common;
    for (const Value operand : operands) {
      if (operand.is_constant()) continue;
      const std::optional<DType> dtype = dtype_of(operand);
      if (!dtype) return std::nullopt;
      common = promote(common.value_or(*dtype), *dtype);
    }
    if (!common) return std::nullopt;
    const auto fits = [dtype = *common](Value operand) {
      return !operand.is_constant() || std::isnan(operand.real()) ||
             rounded(operand.real(), dtype) == operand.real();
    };
    return std::all_of(operands.begin(), operands.end(), fits) ? common : std::nullopt;
  }

  std::vector<std::optional<DType>> buffers_;
  std::unordered_map<Value, std::optional<DType>> dtypes_;
};

bool is_comparison(Value value) {
  return value.is(Prim::Less) || value.is(Prim::LessEqual) || value.is(Prim::Equal) ||
         value.is(Prim::NotEqual);
}

bool is_number(Value value) { return !value.node().has_load && value.free_variables().empty(); }

}  // namespace

void round_compared_numbers(Program& program, const Variant& variant) {
  if (program.format == Format::One) return;  // it does not record `.float()`
  const Elements elements(program, variant);
  rewrite(program, [&](Value old, Values operands) {
    if (is_widened(old)) return operands[0];
    if (!is_comparison(old)) return Value();
    for (const size_t side : {0, 1}) {
      const std::optional<DType> dtype = elements.dtype_of(old[1 - side]);
      if (!dtype || !is_number(old[side])) continue;
      operands[side] = rounded(operands[side], *dtype);
      return apply(old.prim(), std::move(operands));
    }
    return Value();
  });
}

bool compares_alike(const Program& program, const Variant& a, const Variant& b) {
  Program first = clone(program);
  Program second = first;  // in one graph, equal values are one node
  round_compared_numbers(first, a);
  round_compared_numbers(second, b);
  return first.roots() == second.roots();
}

}  // namespace torch_ops
