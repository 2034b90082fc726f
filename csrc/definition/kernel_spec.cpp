#include "definition/kernel_spec.h"

#include <algorithm>
#include <set>
#include "loops/residuals.h"

namespace torch_ops {
namespace {

std::vector<bool> bits_of(const Mask& mask) {
  std::vector<bool> bits;
  for (const char bit : mask) bits.push_back(bit == '1');
  return bits;
}

class KernelLister {
 public:
  KernelLister(const Definition::Pointer& definition, Device device, bool jvp, bool for_wheel)
      : definition_(definition), device_(device), jvp_(jvp), for_wheel_(for_wheel) {}

  std::vector<KernelSpec> specs;

  void add(const Routine* routine, Variant variant, std::string wheel_name = "") {
    KernelSpec spec{definition_, routine, std::move(variant), device_, std::move(wheel_name)};
    if (keys_.insert(spec.key()).second) specs.push_back(std::move(spec));
  }

  void add_with_derivatives(const Routine& routine, const DTypeBinding& dtypes, int order) {
    add(&routine, dense_variant(definition_->signature(), routine, routine.usage(), dtypes),
        for_wheel_ ? name_in_wheel(*definition_, routine, device_, dtypes) : "");
    const Mask inputs = intersection(routine.real_inputs(), routine.usage().reads);
    const Mask& outputs = routine.real_outputs();
    if (order <= 0 || !has_any(inputs) || !has_any(outputs)) return;
    std::vector<const Routine*> derivatives{&routine.vjp(inputs, outputs)};
    // Zeros cannot stand for the gradient of an unused output, since 0 * inf is NaN.
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (outputs[k] == '1') derivatives.push_back(&routine.vjp(inputs, only(k, outputs.size())));
    }
    if (jvp_) derivatives.push_back(&routine.jvp(inputs));
    for (size_t k = 0; jvp_ && k < inputs.size(); ++k) {
      if (inputs[k] == '1') derivatives.push_back(&routine.jvp(only(k, inputs.size())));
    }
    for (const Routine* derivative : derivatives) {
      add_with_derivatives(*derivative, dtypes, order - 1);
    }
  }

 private:
  const Definition::Pointer& definition_;
  Device device_;
  bool jvp_, for_wheel_;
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

// Wheels of every format find a hand-written kernel by its key, so the form of that never changes.
std::string KernelSpec::key() const {
  if (!wheel_name.empty()) return key_in_wheel(wheel_name, routine->usage());
  std::string text = definition->code_hash();
  if (routine) {
    // One program is scheduled differently in each format.
    text =
        "format" + std::to_string(static_cast<int>(definition->format())) + "." + routine->hash();
  }
  text.append(":").append(device_name(device));
  if (routine) {
    text.append(":").append(dtype_name(variant.compute));
    text += "." + std::to_string(variant.batch_rank);
  }
  for (const TensorLayout& tensor : variant.tensors) {
    text.append(":").append(dtype_name(tensor.dtype));
    if (!routine) continue;
    text += "." + std::to_string(tensor.batch_axes) + "." + std::to_string(tensor.constant_axes);
    for (const int axis : tensor.order) text += "-" + std::to_string(axis);
  }
  for (const int64_t size : variant.fixed_sizes) text += "=" + std::to_string(size);
  if (const Handover& handover = variant.handover; handover.side != Handover::Side::None) {
    // Two formulas may have one gradient, and save different things for it.
    text += (handover.side == Handover::Side::Saves ? ":saves." : ":loads.") +
            definition->routine()->hash() + "." + handover.needed;
    for (const DType dtype : handover.dtypes) text.append(".").append(dtype_name(dtype));
  }
  return text;
}

Program KernelSpec::program() const {
  if (variant.handover.side == Handover::Side::None) return routine->program();
  return with_gradient(definition->routine()->program(), bits_of(variant.handover.needed));
}

std::optional<SavedCounts> residuals_of(const Routine& formula, const Mask& needed) {
  const Program& program = formula.program();
  const auto reduces = [](Value root) { return root.node().reduce_depth > 0; };
  const Values roots = program.roots();
  if (program.format == Format::One ||
      (!program.has_recurrence() && std::none_of(roots.begin(), roots.end(), reduces)))
    return std::nullopt;
  try {
    const Program joint = with_gradient(program, bits_of(needed));
    if (!has_residuals(joint)) return std::nullopt;
    SavedCounts counts;
    for (const Buffer& buffer : joint.buffers) {
      if (!buffer.is_worth_saving) continue;
      SavedCount& count = counts.emplace_back();
      for (const Value extent : buffer.shape) {
        if (extent.is_constant()) count.factor *= static_cast<double>(extent.integer());
        if (extent.kind() == Kind::Size) count.sizes.push_back(extent.integer());
      }
    }
    return counts;
  } catch (const LimitError&) {
    return std::nullopt;  // it is raised again if that gradient is ever asked for
  }
}

std::string name_in_wheel(const Definition& definition, const Routine& routine, Device device,
                          const DTypeBinding& dtypes) {
  std::string name = definition.fingerprint() + routine.path() + ":" + device_name(device);
  name.append(":").append(dtype_name(dtypes.compute));
  for (const DType dtype : dtypes.groups) name.append(".").append(dtype_name(dtype));
  return name;
}

std::string key_in_wheel(const std::string& name, const Usage& usage) {
  return name + ":" + usage.reads + ":" + usage.writes;
}

Variant dense_variant(const Signature& signature, const Routine& routine, const Usage& usage,
                      const DTypeBinding& dtypes) {
  Variant variant{dtypes.compute, 0, {}};
  const size_t inputs = signature.inputs.size();
  for (const size_t position : usage.positions) {
    const size_t k = routine.declared_operands()[position];
    const TensorSpec& spec = k < inputs ? signature.inputs[k] : signature.outputs[k - inputs];
    variant.tensors.push_back({dtypes.of(spec), spec.batched, 0});
    if (spec.batched) variant.batch_rank = 1;
  }
  return variant;
}

std::vector<KernelSpec> list_kernels(const Definition::Pointer& definition, Device device,
                                     const std::vector<DType>& dtypes, int order, bool jvp,
                                     bool for_wheel) {
  const Signature& signature = definition->signature();
  KernelLister lister(definition, device, jvp, for_wheel);
  if (definition->description().aten || !signature.has_shapes()) {
    lister.add(nullptr, {});
    return lister.specs;
  }
  std::vector<DType> choices;
  for (const DType dtype : signature.declaration.dtypes) {
    if (dtypes.empty() || std::count(dtypes.begin(), dtypes.end(), dtype)) choices.push_back(dtype);
  }
  const bool is_derived = definition->backward().kind == BackwardRule::Kind::None;
  for (DTypeBinding& binding : dtype_bindings(signature, choices)) {
    Variant variant;
    for (const auto* tensors : {&signature.inputs, &signature.outputs}) {
      for (const TensorSpec& tensor : *tensors) {
        variant.tensors.push_back({binding.of(tensor)});
        if (binding.of(tensor) == TORCH_OPS_FLOAT64) binding.compute = TORCH_OPS_FLOAT64;
      }
    }
    if (const Routine* routine = definition->routine()) {
      lister.add_with_derivatives(*routine, binding, is_derived ? order : 0);
    } else {
      lister.add(nullptr, variant);
    }
  }
  return lister.specs;
}

}  // namespace torch_ops
