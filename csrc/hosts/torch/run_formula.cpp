// Fits a call's tensors to a generated kernel.
#include <ATen/ExpandUtils.h>

#include "hosts/torch/compute.h"
#include "hosts/torch/launch.h"
#include "loops/round_compared_numbers.h"
#include "runtime/kernel_table.h"

namespace torch_ops {
namespace {

// Of all the inputs that were given, read or not, so that tracing can tell the outputs' strides
// without knowing which kernel will run.
AxisOrder order_of(const Call& call, const Shape<int64_t>& batch) {
  if (batch.size() < 2) return {};
  SmallVector<TensorInfo<int64_t>> inputs;
  for (const at::Tensor& tensor : call.inputs.flat) {
    inputs.push_back(tensor.defined() ? info_of(tensor) : TensorInfo<int64_t>());
  }
  return batch_order(batch, inputs.data(), call.function->routine()->operands().data(),
                     inputs.size());
}

// A number that is compared with an element is rounded to its dtype, which a cast would hide.
bool can_cast_inputs(const Call& call) {
  const Definition& definition = *call.function->definition();
  SmallVector<DType> given, common;
  for (const TensorSpec& spec : definition.signature().inputs) {
    const at::Tensor& input = call.inputs.flat[common.size()];
    common.push_back(call.frame->dtypes.of(spec));
    given.push_back(input.defined() ? to_dtype(input.scalar_type()) : common.back());
  }
  if (std::equal(given.begin(), given.end(), common.begin())) return true;
  const auto variant_of = [&](const SmallVector<DType>& dtypes) {
    Variant variant{call.frame->dtypes.compute, 0, {}};
    for (const DType dtype : dtypes) variant.tensors.push_back({dtype});
    return variant;
  };
  SmallVector<DType> both = given;
  both.append(common.begin(), common.end());
  const auto matches = [&](const Function::Cast& known) {
    return std::equal(both.begin(), both.end(), known.dtypes.begin());
  };
  const auto judge = [&] {
    return Function::Cast{both, compares_alike(definition.routine()->program(), variant_of(given),
                                               variant_of(common))};
  };
  return call.function->casts.find_or_add(matches, judge).changes_nothing;
}

class FormulaRun {
 public:
  FormulaRun(const Call& call, at::Device device, const Usage& usage)
      : call_(call),
        function_(*call.function),
        operands_(usage.operands),
        input_count_(usage.input_count),
        device_(device),
        batch_(concrete(call.frame->batch)),
        order_(order_of(call, batch_)) {
    for (size_t k = 0; k < input_count_; ++k) add_input(usage.positions[k]);
    for (size_t k = 0; k < usage.writes.size(); ++k) add_output(k, usage.writes[k] == '1');
    plan_ = plan_layout(batch_, order_, infos_.data(), operands_, input_count_);
  }

  TensorLists take_outputs() { return std::move(outputs_); }

  // With a kernel for exactly this layout.
  void run_own() {
    if (operands_.empty()) return;
    const Device device = kernel_device(function_, device_);
    const DType compute = call_.frame->dtypes.compute;
    const auto matches = [&](const Function::Kernel& kernel) {
      return kernel.device == device && plan_.matches(kernel.variant, compute);
    };
    const auto find = [&]() -> Function::Kernel {
      const KernelSpec spec{function_.definition(), function_.routine(), plan_.variant(compute),
                            device, ""};
      return {device, spec.variant, &find_kernel(spec)};
    };
    start(*function_.kernels.find_or_add(matches, find).entry, plan_.extents);
  }

  // False if the call cannot be made to fit.
  bool run_prebuilt(const Function::WheelLookup& wheel) {
    if (!can_be_made_dense()) return false;
    if (wheel.entry.load() == nullptr) wheel.entry.store(&find_kernel(*wheel.kernel));
    const Variant& dense = wheel.kernel->variant;
    if (plan_.matches(dense, dense.compute)) {
      start(*wheel.entry.load(), plan_.extents);
      return true;
    }
    if (wheel.kernel->format != Format::One && !can_cast_inputs(call_)) return false;
    run_dense(*wheel.entry.load(), dense);
    return true;
  }

 private:
  void add_input(size_t position) {
    const TensorSpec& spec = *function_.specs()[position];
    const at::Tensor& given = call_.inputs.flat[position];
    if (!given.defined()) {
      throw CallError("it needs '" + spec.name + "', which this graph does not pass; trace again");
    }
    const TensorInfo<int64_t> info = info_of(given);
    const bool fits =
        is_readable(function_, spec, given, device_) && is_dense(info, spec.rank(), order_, true);
    tensors_.push_back(fits ? given : copy_keeping_repeats(given, spec.rank()));
    infos_.push_back(fits ? info : info_of(tensors_.back()));
  }

  void add_output(size_t index, bool is_written) {
    const Frame& frame = *call_.frame;
    const int rank = function_.specs()[function_.input_count() + index]->rank();
    at::Tensor output = allocate_dense(function_, view_of(concrete(frame.outputs[index])),
                                       frame.output_dtypes[index], device_, rank, order_);
    if (is_written) {
      tensors_.push_back(output);
      infos_.push_back(info_of(output));
    } else {
      output.zero_();
    }
    outputs_.append(std::move(output));
  }

  at::Tensor copy_keeping_repeats(const at::Tensor& tensor, int named_rank) const {
    at::Tensor distinct = tensor;
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      if (tensor.stride(axis) == 0 && tensor.size(axis) > 1) distinct = distinct.narrow(axis, 0, 1);
    }
    return dense_copy(function_, distinct, distinct.sizes(), to_dtype(tensor.scalar_type()),
                      device_, named_rank, order_)
        .expand(tensor.sizes());
  }

  // Under vmap a tensor that was declared without `...` can have batch axes.
  bool can_be_made_dense() const {
    bool has_batch = false;
    for (size_t k = 0; k < operands_.size(); ++k) {
      if (!operands_[k].batched && plan_.tensors[k].batch_axes != 0) return false;
      has_batch |= operands_[k].batched;
    }
    return has_batch || plan_.extents.empty();
  }

  // Casts and expands the inputs, and sums the outputs.
  void run_dense(const torch_ops_entry& entry, const Variant& variant) {
    const Tensors outputs(tensors_.begin() + input_count_, tensors_.end());
    for (size_t k = 0; k < operands_.size(); ++k) {
      const int rank = operands_[k].rank;
      const DType dtype = variant.tensors[k].dtype;
      at::Tensor& tensor = tensors_[k];
      Shape<int64_t> sizes = operands_[k].batched ? batch_ : Shape<int64_t>();
      sizes.append(tensor.sizes().end() - rank, tensor.sizes().end());
      if (infos_[k].dtype == dtype && tensor.sizes() == view_of(sizes) &&
          is_dense(infos_[k], rank, order_, false)) {
        continue;
      }
      if (k >= input_count_) {
        tensor = allocate_dense(function_, view_of(sizes), dtype, device_, rank, order_);
        continue;
      }
      while (static_cast<size_t>(tensor.dim()) > sizes.size()) tensor = tensor.select(0, 0);
      tensor = dense_copy(function_, tensor, view_of(sizes), dtype, device_, rank, order_);
    }
    start(entry, Shape<int64_t>(variant.batch_rank, c10::multiply_integers(view_of(batch_))));
    for (size_t k = 0; k < outputs.size(); ++k) {
      const at::Tensor& dense = tensors_[input_count_ + k];
      if (dense.is_same(outputs[k])) continue;
      const bool sums = dense.dim() >= outputs[k].dim();
      outputs[k].copy_(sums ? at::sum_to(dense, outputs[k].sizes()) : dense);
    }
  }

  void start(const torch_ops_entry& entry, const Shape<int64_t>& extents) {
    Shape<int64_t> sizes = concrete(call_.frame->sizes);
    sizes.append(extents.begin(), extents.end());
    c10::SmallVector<detail::TorchTensor, 6> handles;
    for (at::Tensor& tensor : tensors_) handles.push_back(handle_of(tensor));
    launch(call_, entry, device_, sizes, handles);
  }

  const Call& call_;
  const Function& function_;
  const std::vector<Operand>& operands_;
  const size_t input_count_;
  const at::Device device_;
  const Shape<int64_t> batch_;
  const AxisOrder order_;
  Tensors tensors_;  // the kernel's inputs, then its outputs
  SmallVector<TensorInfo<int64_t>> infos_;
  TensorLists outputs_;
  LayoutPlan plan_;
};

}  // namespace

TensorLists run_formula(const Call& call, at::Device device) {
  if (const Function::WheelLookup* wheel = find_in_wheels(call)) {
    FormulaRun run(call, device, wheel->kernel->usage);
    if (run.run_prebuilt(*wheel)) return run.take_outputs();
  }
  FormulaRun run(call, device, call.function->routine()->usage());
  run.run_own();
  return run.take_outputs();
}

const Function::WheelLookup* find_in_wheels(const Function& function, const Call& call) {
  if (prebuilt::empty()) return nullptr;
  const Device device = device_of(call).is_cuda() ? Device::Cuda : Device::Cpu;
  const DTypeBinding& dtypes = call.frame->dtypes;
  auto key = static_cast<uint64_t>(device);
  for (const DType dtype : dtypes.groups) key = key * 4 + (dtype - TORCH_OPS_FLOAT16);
  const auto matches = [&](const Function::WheelLookup& known) {
    return known.dtypes_and_device == key;
  };
  const auto look_up = [&] {
    return Function::WheelLookup{
        key, prebuilt::find_formula(*function.definition(), *function.routine(), device, dtypes)};
  };
  const Function::WheelLookup& lookup = function.wheel_lookups.find_or_add(matches, look_up);
  return lookup.kernel != nullptr ? &lookup : nullptr;
}

const Function::WheelLookup* find_in_wheels(const Call& call) {
  const Function::WheelLookup* wheel = find_in_wheels(*call.function, call);
  const bool can_run =
      wheel != nullptr && is_subset(wheel->kernel->usage.reads, defined_among(call.inputs.flat));
  return can_run ? wheel : nullptr;
}

}  // namespace torch_ops
