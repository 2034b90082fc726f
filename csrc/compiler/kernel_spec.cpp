#include "compiler/kernel_spec.h"

#include <algorithm>
#include <set>

#include "compiler/signature/bind.h"

namespace torch_ops {
namespace {

bool has_ones(const Mask& mask) { return mask.find('1') != Mask::npos; }

class KernelLister {
 public:
  KernelLister(const Definition::Pointer& definition, Device device, bool jvp)
      : definition_(definition), device_(device), jvp_(jvp) {}

  std::vector<KernelSpec> specs;

  void add(const Routine* routine, Variant variant) {
    KernelSpec spec{definition_, routine, std::move(variant), device_};
    if (keys_.insert(spec.key()).second) specs.push_back(std::move(spec));
  }

  void add_with_derivatives(const Routine& routine, DType compute, const std::vector<DType>& dtypes,
                            int order) {
    add(&routine, dense_variant(routine, compute, dtypes));
    if (order <= 0 || !has_ones(routine.real_inputs()) || !has_ones(routine.real_outputs())) return;
    std::vector<const Routine*> derivatives{
        &routine.vjp(routine.real_inputs(), routine.real_outputs())};
    // Zeros cannot stand for the gradient of an unused output, since 0 * inf is NaN.
    for (size_t k = 0; k < routine.output_count(); ++k) {
      if (routine.real_outputs()[k] == '0') continue;
      derivatives.push_back(&routine.vjp(routine.real_inputs(), only(k, routine.output_count())));
    }
    if (jvp_) derivatives.push_back(&routine.jvp(routine.real_inputs()));
    for (size_t k = 0; jvp_ && k < routine.input_count(); ++k) {
      if (routine.real_inputs()[k] == '0') continue;
      derivatives.push_back(&routine.jvp(only(k, routine.input_count())));
    }
    for (const Routine* derivative : derivatives) {
      std::vector<DType> derived;
      for (const size_t operand : derivative->parent_operands()) derived.push_back(dtypes[operand]);
      add_with_derivatives(*derivative, compute, derived, order - 1);
    }
  }

 private:
  const Definition::Pointer& definition_;
  Device device_;
  bool jvp_;
  std::set<std::string> keys_;
};

// Every way to give one of `choices` to each group that a tensor belongs to.
std::vector<DTypeBinding> dtype_bindings(const Signature& signature,
                                         const std::vector<DType>& choices) {
  std::vector<DTypeBinding> bindings(1);
  for (size_t group = 0; group < signature.groups.size(); ++group) {
    std::vector<DTypeBinding> longer;
    for (const DTypeBinding& binding : bindings) {
      for (const DType dtype : choices) {
        longer.push_back(binding);
        longer.back().groups.push_back(dtype);
      }
    }
    bindings = std::move(longer);
  }
  return bindings;
}

}  // namespace

std::string KernelSpec::key() const {
  std::string text = routine ? routine->hash() : definition->code_hash();
  text += device == Device::Cpu ? ":cpu" : ":cuda";
  if (routine) {
    text.append(":").append(dtype_name(variant.compute));
    text += "." + std::to_string(variant.batch_rank);
  }
  for (const TensorLayout& tensor : variant.tensors) {
    text.append(":").append(dtype_name(tensor.dtype));
    if (!routine) continue;
    text += "." + std::to_string(tensor.batch_axes) + "." + std::to_string(tensor.constant_axes);
  }
  return text;
}

Variant dense_variant(const Routine& routine, DType compute, const std::vector<DType>& dtypes) {
  Variant variant{compute, 0, {}};
  for (size_t k = 0; k < routine.operands().size(); ++k) {
    const bool batched = routine.operands()[k].batched;
    variant.tensors.push_back({dtypes[k], batched, 0});
    if (batched) variant.batch_rank = 1;
  }
  return variant;
}

std::vector<KernelSpec> list_kernels(const Definition::Pointer& definition, Device device,
                                     const std::vector<DType>& dtypes, int order, bool jvp) {
  const Signature& signature = definition->signature();
  KernelLister lister(definition, device, jvp);
  if (definition->description().aten || !signature.has_shapes()) {
    lister.add(nullptr, {});
    return lister.specs;
  }
  std::vector<DType> choices;
  for (const DType dtype : signature.declaration.dtypes) {
    if (dtypes.empty() || std::count(dtypes.begin(), dtypes.end(), dtype)) choices.push_back(dtype);
  }
  const bool is_derived = definition->backward().kind == BackwardRule::Kind::None;
  for (const DTypeBinding& binding : dtype_bindings(signature, choices)) {
    Variant variant;
    std::vector<DType> chosen;
    for (const auto* tensors : {&signature.inputs, &signature.outputs}) {
      for (const TensorSpec& tensor : *tensors) {
        chosen.push_back(binding.of(tensor));
        variant.tensors.push_back({chosen.back()});
        if (chosen.back() == TORCH_OPS_FLOAT64) variant.compute = TORCH_OPS_FLOAT64;
      }
    }
    if (const Routine* routine = definition->routine()) {
      lister.add_with_derivatives(*routine, variant.compute, chosen, is_derived ? order : 0);
    } else {
      lister.add(nullptr, variant);
    }
  }
  return lister.specs;
}

}  // namespace torch_ops
