#include "runtime/formula_kernels.h"

#include <algorithm>

#include "cpu/overwrite.h"
#include "loops/round_compared_numbers.h"
#include "runtime/kernel_table.h"

namespace torch_ops {
namespace {

// With a batch, a row for each of a weight's rows may be a hidden layer, or all pairs of two sets.
bool would_outgrow_tensors(const SavedCounts& counts, const FormulaCall& call) {
  constexpr double kMostGrowth = 8;
  double saved = 0;
  for (const auto& [factor, sizes] : counts) {
    double count =
        factor * static_cast<double>(element_count(call.batch.data(), call.batch.size()));
    for (const int64_t size : sizes) count *= static_cast<double>(call.sizes[size]);
    saved += count;
  }
  double elements = 0;
  for (size_t k = 0; k < call.routine.operands().size(); ++k) {
    elements += static_cast<double>(element_count(call.tensors[k]));
  }
  return saved > kMostGrowth * elements;
}

}  // namespace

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
                                                  Device device, const Handover& handover) const {
  const auto matches = [&](const Built& kernel) {
    return kernel.device == device && layout.matches(kernel.variant, compute) &&
           kernel.variant.handover == handover;
  };
  if (const Built* known = built_.find(matches)) return known->entry;
  KernelSpec spec{definition_, &routine_, layout.variant(compute), device, ""};
  spec.variant.handover = handover;
  const bool counts = is_tailored(spec.variant);
  if (counts && tailored_count_.load() >= kMostTailored) return nullptr;
  const torch_ops_entry* entry = counts ? find_optional_kernel(spec) : &find_kernel(spec);
  built_.find_or_add(matches, [&] {
    if (counts && entry != nullptr) ++tailored_count_;
    return Built{device, spec.variant, entry};
  });
  return entry;
}

const std::optional<SavedCounts>& FormulaKernels::residuals(const Mask& needed) const {
  const auto matches = [&](const auto& known) { return known.first == needed; };
  const auto judge = [&] { return std::pair(needed, residuals_of(routine_, needed)); };
  return residuals_.find_or_add(matches, judge).second;
}

// A wheel's kernel is not among those built, and may come from another scheduler.
bool FormulaKernels::can_overwrite(const torch_ops_entry* entry,
                                   const std::vector<size_t>& inputs) const {
  const auto judge = [&] {
    const Built* kernel = built_.find([=](const Built& other) { return other.entry == entry; });
    return std::pair(entry, kernel != nullptr && kernel->device == Device::Cpu &&
                                cpu::can_overwrite(routine_.program(), kernel->variant, inputs));
  };
  return overwriting_.find_or_add([=](const auto& known) { return known.first == entry; }, judge)
      .second;
}

Handover FormulaKernels::handover_for(const FormulaCall& call, const CallPlan& plan,
                                      const Saving& saving) const {
  const SmallVector<TensorLayout>& tensors = plan.layout.tensors;
  const auto is_permuted = [](const TensorLayout& tensor) { return !tensor.order.empty(); };
  if (!can_build_kernels() || std::any_of(tensors.begin(), tensors.end(), is_permuted)) return {};
  const Routine& formula = *definition_->routine();
  const Usage& usage = *plan.usage;
  if (&routine_ == &formula) {
    const std::optional<SavedCounts>& counts = residuals(saving.needed);
    if (!counts || would_outgrow_tensors(*counts, call)) return {};
    const auto none_for = [](const Mask& mask) {
      return Mask(std::count(mask.begin(), mask.end(), '1'), '0');
    };
    Handover saves{
        Handover::Side::Saves,
        saving.needed,
        {},
        usage.reads + none_for(formula.real_outputs()) + usage.writes + none_for(saving.needed)};
    for (size_t k = 0; k < formula.input_count(); ++k)
      saves.dtypes.push_back(call.tensors[k].dtype);
    return saves;
  }

  const auto are_equal = [](const auto& a, const auto& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  };
  bool fits = saving.has_saved &&
              &routine_ == &formula.vjp(saving.needed, formula.real_outputs()) &&
              are_equal(plan.layout.extents, saving.layout.extents) &&
              are_equal(plan.batch_order, saving.batch_order);
  for (size_t k = 0; fits && usage.positions[k] < formula.input_count(); ++k) {
    const TensorLayout& before = saving.layout.tensors[usage.positions[k]];
    fits = tensors[k].batch_axes == before.batch_axes && tensors[k].dtype == before.dtype;
  }
  if (!fits) return {};
  return {Handover::Side::Loads, saving.needed, saving.dtypes,
          usage.reads + Mask(formula.output_count(), '0') + usage.writes};
}

FormulaKernels::Choice FormulaKernels::choose(const FormulaCall& call, Device device, bool can_copy,
                                              Saving* saving) const {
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
  const Handover handover =
      saving != nullptr ? handover_for(call, choice.plan, *saving) : Handover();
  if (handover.side != Handover::Side::None) {
    choice.entry = own_kernel(choice.plan.layout, call.dtypes.compute, device, handover);
    if (choice.entry != nullptr && handover.side == Handover::Side::Saves) {
      *saving = {saving->needed, true, handover.dtypes, choice.plan.layout,
                 choice.plan.batch_order};
    }
    if (choice.entry != nullptr) return choice;
  }
  choice.entry = own_kernel(choice.plan.layout, call.dtypes.compute, device);
  if (choice.entry != nullptr) return choice;
  choice.plan = plan_call(call, {Kind::General, routine_.usage()});
  choice.entry = own_kernel(choice.plan.layout, call.dtypes.compute, device);
  return choice;
}

}  // namespace torch_ops
