#include "signature/bind.h"

namespace torch_ops {
namespace {

bool accepts(DType declared, DType given) {
  return given == declared ||
         (is_integer(declared) && is_integer(given) && promote(declared, given) == declared);
}

void check_fixed(const TensorSpec& spec, DType given) {
  if (accepts(*spec.dtype, given) && (!spec.mutated || given == *spec.dtype)) return;
  std::vector<DType> allowed{*spec.dtype};
  for (int narrower = *spec.dtype - 1; narrower >= 0 && !spec.mutated; --narrower) {
    if (accepts(*spec.dtype, DType(narrower))) allowed.push_back(DType(narrower));
  }
  throw DTypeError("'" + spec.name + "' is " + std::string(dtype_name(given)) + ", but must be " +
                   (allowed.size() > 1 ? "one of " : "") + dtype_names(allowed) +
                   "; convert it first");
}

bool is_member(const TensorSpec& spec, const DTypeInfo& input, int group) {
  return !spec.dtype && spec.group == group && input.rank >= 0;
}

[[noreturn]] void refuse(const Signature& signature, const DTypeInfo* inputs, int group,
                         DType common) {
  std::string members;
  int count = 0;
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    if (!is_member(signature.inputs[k], inputs[k], group)) continue;
    members += (count++ ? ", '" : "'") + signature.inputs[k].name + "' is ";
    members += dtype_name(inputs[k].dtype);
  }
  if (count > 1) members += ", which promote to " + std::string(dtype_name(common));
  throw DTypeError(members + ", but the allowed dtypes are " +
                   dtype_names(signature.declaration.dtypes) +
                   "; convert the input, or change dtypes= in the definition");
}

DType group_dtype(const Signature& signature, const DTypeInfo* inputs, int group, DType fallback) {
  const std::vector<DType>& allowed = signature.declaration.dtypes;
  const auto is_allowed = [&](DType dtype) {
    return std::find(allowed.begin(), allowed.end(), dtype) != allowed.end();
  };
  std::optional<DType> tensors, scalars;
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    if (!is_member(signature.inputs[k], inputs[k], group)) continue;
    std::optional<DType>& common = inputs[k].rank == 0 ? scalars : tensors;
    common = common ? promote(*common, inputs[k].dtype) : inputs[k].dtype;
  }
  if (!tensors && !scalars) return is_allowed(fallback) ? fallback : allowed.front();
  const DType common = tensors && scalars ? promote_with_scalar(*tensors, *scalars)
                       : tensors          ? *tensors
                                          : *scalars;
  if (!is_allowed(common)) refuse(signature, inputs, group, common);
  return common;
}

}  // namespace

std::optional<int64_t> SizeRules<int64_t>::apply(SizeExpression::Op op, int64_t a, int64_t b) {
  using Op = SizeExpression::Op;
  int64_t result = 0;
  bool failed = false;
  if (op == Op::Add) {
    failed = __builtin_add_overflow(a, b, &result);
  } else if (op == Op::Sub) {
    failed = __builtin_sub_overflow(a, b, &result);
  } else if (op == Op::Mul) {
    failed = __builtin_mul_overflow(a, b, &result);
  } else {
    failed = b == 0 || (a == INT64_MIN && b == -1);
    if (!failed) result = a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
  return failed ? std::nullopt : std::optional(result);
}

DType dtype_for_number(const Signature& signature, const DTypeInfo* inputs, size_t input,
                       DType number, DType usual, bool is_formula) {
  const TensorSpec& spec = signature.inputs[input];
  if (spec.dtype) return can_cast(number, *spec.dtype) ? *spec.dtype : number;
  std::optional<DType> common;
  bool has_axes = false;
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    if (!is_member(signature.inputs[k], inputs[k], spec.group)) continue;
    common = promote(common.value_or(inputs[k].dtype), inputs[k].dtype);
    has_axes |= inputs[k].rank > 0;
  }
  if (common && can_cast(number, *common)) {
    // A formula computes in float32, and so gets the number unrounded.
    return is_formula && has_axes && is_half(*common) ? TORCH_OPS_FLOAT32 : *common;
  }
  if (is_complex(number)) {
    usual = promote(common && is_floating(*common) ? *common : usual, TORCH_OPS_COMPLEX64);
  }
  const std::vector<DType>& allowed = signature.declaration.dtypes;
  const bool is_allowed = std::count(allowed.begin(), allowed.end(), usual) > 0;
  return !is_allowed && can_cast(number, allowed.front()) ? allowed.front() : usual;
}

DTypeBinding bind_dtypes(const Signature& signature, const DTypeInfo* inputs, DType fallback) {
  DTypeBinding binding;
  for (int group = 0; group < static_cast<int>(signature.groups.size()); ++group) {
    binding.groups.push_back(group_dtype(signature, inputs, group, fallback));
  }
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    const TensorSpec& spec = signature.inputs[k];
    if (inputs[k].rank < 0) continue;
    const DType promoted = binding.of(spec);
    if (spec.dtype) check_fixed(spec, inputs[k].dtype);
    if (spec.mutated && inputs[k].dtype != promoted) {
      throw DTypeError("'" + spec.name + "' is written in place, so it cannot be promoted from " +
                       std::string(dtype_name(inputs[k].dtype)) + " to " +
                       std::string(dtype_name(promoted)) + "; convert the other arguments");
    }
    if (promoted == TORCH_OPS_FLOAT64) binding.compute = TORCH_OPS_FLOAT64;
  }
  for (const TensorSpec& spec : signature.outputs) {
    if (binding.of(spec) == TORCH_OPS_FLOAT64) binding.compute = TORCH_OPS_FLOAT64;
  }
  return binding;
}

}  // namespace torch_ops
