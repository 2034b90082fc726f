// The kernels that calls of one formula or derivative have used, on any host.
#pragma once

#include "runtime/call_plan.h"
#include "runtime/growing.h"
#include "runtime/prebuilt.h"

namespace torch_ops {

// What a forward's call must tell its gradient's, beside the residuals themselves.
struct Saving {
  Mask needed;  // set by the host, and the rest by `choose`
  bool has_saved = false;
  std::vector<DType> dtypes = {};
  // The residuals are laid out by these.
  LayoutPlan layout = {};
  AxisOrder batch_order = {};
};

// Lives as long as the process, and is safe on any thread.
class FormulaKernels {
 public:
  // Each costs a build. Further layouts are copied to fit a general kernel.
  static constexpr int kMostTailored = 8;

  static const FormulaKernels& of(const Definition::Pointer& definition, const Routine& routine);

  // Null if no wheel has a kernel for these dtypes.
  const prebuilt::FormulaKernel* in_wheel(Device device, const DTypeBinding& dtypes) const;

  struct Choice {
    CallPlan plan;
    const torch_ops_entry* entry;  // null if nothing is read or written
  };
  // Takes a wheel's kernel if the call can be made to fit it, and otherwise finds or builds one.
  // Unless the host `can_copy`, a wheel's must fit as it is.
  // With `saving`, a formula's kernel saves residuals if that pays, and a gradient's loads them if
  // they fit its call.
  Choice choose(const FormulaCall& call, Device device, bool can_copy = true,
                Saving* saving = nullptr) const;
  bool has_residuals(const Mask& needed) const { return residuals(needed).has_value(); }
  // Whether that kernel may write its last outputs over those inputs, which never vary.
  bool can_overwrite(const torch_ops_entry* entry, const std::vector<size_t>& inputs) const;

 private:
  struct Built {
    Device device;
    Variant variant;
    const torch_ops_entry* entry;
  };
  struct WheelLookup {
    uint64_t dtypes_and_device;
    const prebuilt::FormulaKernel* kernel;                       // null if no wheel has one
    mutable std::atomic<const torch_ops_entry*> entry{nullptr};  // once it has run
  };
  struct Cast {
    SmallVector<DType> dtypes;  // of the formula's inputs as given, then as a wheel takes them
    bool changes_nothing;
  };

  FormulaKernels(Definition::Pointer definition, const Routine& routine)
      : definition_(std::move(definition)), routine_(routine) {}

  const std::optional<SavedCounts>& residuals(const Mask& needed) const;
  const WheelLookup* look_in_wheels(Device device, const DTypeBinding& dtypes) const;
  bool can_cast_inputs(const FormulaCall& call) const;
  const torch_ops_entry* own_kernel(const LayoutPlan& layout, DType compute, Device device,
                                    const Handover& handover = {}) const;
  Handover handover_for(const FormulaCall& call, const CallPlan& plan, const Saving& saving) const;

  const Definition::Pointer definition_;
  const Routine& routine_;
  mutable GrowingList<Built> built_;
  mutable GrowingList<WheelLookup> wheel_lookups_;
  mutable GrowingList<Cast> casts_;
  mutable GrowingList<std::pair<Mask, std::optional<SavedCounts>>> residuals_;
  mutable GrowingList<std::pair<const torch_ops_entry*, bool>> overwriting_;
  mutable std::atomic<int> tailored_count_{0};
};

}  // namespace torch_ops
