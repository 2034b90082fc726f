#include "runtime/formula_kernels.h"

#include <algorithm>

#include "loops/round_compared_numbers.h"
#include "runtime/kernel_table.h"

namespace torch_ops {

const FormulaKernels& FormulaKernels::of(const Definition::Pointer& definition,
                                         const Routine& routine) {
  static GrowingMap<FormulaKernels> all;
  return all.find_or_add(definition->hash() + routine.path() + ":" + definition->file(),
                         [&] { return FormulaKernels(definition, routine); });
}

const FormulaKernels::WheelLookup* FormulaKernels::look_in_wheels(
    Device device, const DTypeBinding& dtypes) const {
  if (prebuilt::empty()) return nullptr;
  auto key = static_cast<uint64_t>(device);
  for (const DType dtype : dtypes.groups) key = key * 4 + (dtype - TORCH_OPS_FLOAT16);
  const auto matches = [&](const WheelLookup& known) { return known.dtypes_and_device == key; };
  const WheelLookup& lookup = wheel_lookups_.find_or_add(matches, [&] {
    return WheelLookup{key, prebuilt::find_formula(*definition_, routine_, device, dtypes)};
  });
  return lookup.kernel != nullptr ? &lookup : nullptr;
}

const prebuilt::FormulaKernel* FormulaKernels::in_wheel(Device device,
                                                        const DTypeBinding& dtypes) const {
  const WheelLookup* lookup = look_in_wheels(device, dtypes);
  return lookup != nullptr ? lookup->kernel : nullptr;
}

// A number that is compared with an element is rounded to its dtype, which a cast would hide.
bool FormulaKernels::can_cast_inputs(const FormulaCall& call) const {
  SmallVector<DType> given, common;
  for (const TensorSpec& spec : definition_->signature().inputs) {
    const TensorInfo<int64_t>& input = call.tensors[common.size()];
    common.push_back(call.dtypes.of(spec));
    given.push_back(input.rank >= 0 ? input.dtype : common.back());
  }
  if (std::equal(given.begin(), given.end(), common.begin())) return true;
  const auto variant_of = [&](const SmallVector<DType>& dtypes) {
    Variant variant{call.dtypes.compute, 0, {}};
    for (const DType dtype : dtypes) variant.tensors.push_back({dtype});
    return variant;
  };
  SmallVector<DType> both = given;
  both.append(common.begin(), common.end());
  const auto matches = [&](const Cast& known) {
    return std::equal(both.begin(), both.end(), known.dtypes.begin());
  };
  const auto judge = [&] {
    const Program& formula = definition_->routine()->program();
    return Cast{both, compares_alike(formula, variant_of(given), variant_of(common))};
  };
  return casts_.find_or_add(matches, judge).changes_nothing;
}

// Null if it is a tailored kernel that may not be built, or one too many.
const torch_ops_entry* FormulaKernels::own_kernel(const LayoutPlan& layout, DType compute,
                                                  Device device) const {
  const auto matches = [&](const Built& kernel) {
    return kernel.device == device && layout.matches(kernel.variant, compute);
  };
  if (const Built* known = built_.find(matches)) return known->entry;
  const KernelSpec spec{definition_, &routine_, layout.variant(compute), device, ""};
  const bool counts = is_tailored(spec.variant);
  if (counts && tailored_count_.load() >= kMostTailored) return nullptr;
  const torch_ops_entry* entry = counts ? find_optional_kernel(spec) : &find_kernel(spec);
  built_.find_or_add(matches, [&] {
    if (counts && entry != nullptr) ++tailored_count_;
    return Built{device, spec.variant, entry};
  });
  return entry;
}

FormulaKernels::Choice FormulaKernels::choose(const FormulaCall& call, Device device,
                                              bool can_copy) const {
  using Kind = KernelChoice::Kind;
  const WheelLookup* wheel = look_in_wheels(device, call.dtypes);
  const bool tries_wheel = wheel != nullptr && can_be_made_dense(call, wheel->kernel->usage);
  Choice choice{plan_call(call, tries_wheel ? KernelChoice{Kind::Dense, wheel->kernel->usage,
                                                           &wheel->kernel->variant}
                                            : KernelChoice{Kind::Tailored, routine_.usage()}),
                nullptr};
  if (tries_wheel) {
    if (choice.plan.stand_ins.empty() ||
        (can_copy && (wheel->kernel->format == Format::One || can_cast_inputs(call)))) {
      if (wheel->entry.load() == nullptr) wheel->entry.store(&find_kernel(*wheel->kernel));
      choice.entry = wheel->entry.load();
      return choice;
    }
    choice.plan = plan_call(call, {Kind::Tailored, routine_.usage()});
  }
  if (choice.plan.usage->positions.empty()) return choice;
  choice.entry = own_kernel(choice.plan.layout, call.dtypes.compute, device);
  if (choice.entry != nullptr) return choice;
  choice.plan = plan_call(call, {Kind::General, routine_.usage()});
  choice.entry = own_kernel(choice.plan.layout, call.dtypes.compute, device);
  return choice;
}

}  // namespace torch_ops
