// Fits a call's tensors to a generated kernel.
#include <ATen/ExpandUtils.h>

#include "runtime/compute.h"
#include "runtime/kernel_table.h"
#include "runtime/launch.h"
#include "runtime/prebuilt.h"

namespace torch_ops {
namespace {

KernelSpec dense_spec(const Call& call, Device device) {
  const Function& function = *call.function;
  std::vector<DType> dtypes;
  for (const TensorSpec* spec : function.specs()) dtypes.push_back(call.frame->dtypes.of(*spec));
  return {function.definition(), function.routine(),
          dense_variant(*function.routine(), call.frame->dtypes.compute, dtypes), device};
}

class FormulaRun {
 public:
  FormulaRun(const Call& call, at::Device device)
      : call_(call),
        function_(*call.function),
        operands_(function_.routine()->operands()),
        input_count_(function_.input_count()),
        device_(device),
        batch_(concrete(call.frame->batch)),
        tensors_(call.inputs.flat) {}

  TensorLists run() {
    for (const at::Tensor& tensor : tensors_) infos_.push_back(info_of(tensor));
    order_ = batch_order(batch_, infos_.data(), operands_.data(), input_count_);
    for (size_t k = 0; k < input_count_; ++k) {
      if (is_readable(function_, *function_.specs()[k], tensors_[k], device_) &&
          is_dense(infos_[k], operands_[k].rank, order_, true)) {
        continue;
      }
      tensors_[k] = copy_keeping_repeats(k);
      infos_[k] = info_of(tensors_[k]);
    }
    TensorLists outputs;
    const Frame& frame = *call_.frame;
    for (size_t k = 0; k < frame.outputs.size(); ++k) {
      tensors_.push_back(allocate_dense(function_, view_of(concrete(frame.outputs[k])),
                                        frame.output_dtypes[k], device_,
                                        operands_[input_count_ + k].rank, order_));
      infos_.push_back(info_of(tensors_.back()));
      outputs.append(tensors_.back());
    }
    const LayoutPlan plan = plan_layout(batch_, order_, infos_.data(), operands_, input_count_);
    if (const torch_ops_entry* entry = kernel_for(plan)) {
      start(*entry, plan.extents);
    } else {
      run_dense(outputs.flat);
    }
    return outputs;
  }

 private:
  at::Tensor copy_keeping_repeats(size_t k) const {
    const at::Tensor& tensor = tensors_[k];
    at::Tensor distinct = tensor;
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      if (tensor.stride(axis) == 0 && tensor.size(axis) > 1) distinct = distinct.narrow(axis, 0, 1);
    }
    return dense_copy(function_, distinct, distinct.sizes(), infos_[k].dtype, device_,
                      operands_[k].rank, order_)
        .expand(tensor.sizes());
  }

  // Null if a wheel's dense kernel must stand in.
  const torch_ops_entry* kernel_for(const LayoutPlan& plan) const {
    const Device device = kernel_device(function_, device_);
    const DType compute = call_.frame->dtypes.compute;
    const auto matches = [&](const Function::Kernel& kernel) {
      return kernel.device == device && plan.matches(kernel.variant, compute);
    };
    const auto find = [&]() -> Function::Kernel {
      const KernelSpec spec{function_.definition(), function_.routine(), plan.variant(compute),
                            device};
      const bool stands_in = is_prebuilt(call_) && can_be_made_dense(plan) &&
                             !plan.matches(dense_spec(call_, device).variant, compute);
      return {device, spec.variant, stands_in ? nullptr : &find_kernel(spec)};
    };
    return function_.kernels.find_or_add(matches, find).entry;
  }

  // Under vmap a tensor that was declared without `...` can have batch axes.
  bool can_be_made_dense(const LayoutPlan& plan) const {
    bool has_batch = false;
    for (size_t k = 0; k < operands_.size(); ++k) {
      if (!operands_[k].batched && plan.tensors[k].batch_axes != 0) return false;
      has_batch |= operands_[k].batched;
    }
    return has_batch || plan.extents.empty();
  }

  // Casts and expands the inputs, and sums the outputs.
  void run_dense(const Tensors& outputs) {
    const KernelSpec spec = dense_spec(call_, kernel_device(function_, device_));
    for (size_t k = 0; k < operands_.size(); ++k) {
      const int rank = operands_[k].rank;
      const DType dtype = spec.variant.tensors[k].dtype;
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
    start(find_kernel(spec),
          Shape<int64_t>(spec.variant.batch_rank, c10::multiply_integers(view_of(batch_))));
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
  AxisOrder order_;
  Tensors tensors_;  // the inputs, then the outputs
  SmallVector<TensorInfo<int64_t>> infos_;
};

}  // namespace

TensorLists run_formula(const Call& call, at::Device device) {
  return FormulaRun(call, device).run();
}

bool is_prebuilt(const Call& call) {
  if (prebuilt::empty()) return false;
  const Device device = device_of(call).is_cuda() ? Device::Cuda : Device::Cpu;
  auto key = static_cast<uint64_t>(device);
  for (const DType dtype : call.frame->dtypes.groups) key = key * 4 + (dtype - TORCH_OPS_FLOAT16);
  const auto matches = [&](const Function::WheelLookup& known) {
    return known.dtypes_and_device == key;
  };
  const auto look_up = [&] {
    return Function::WheelLookup{key, !prebuilt::find(dense_spec(call, device).key()).empty()};
  };
  return call.function->wheel_lookups.find_or_add(matches, look_up).found;
}

}  // namespace torch_ops
