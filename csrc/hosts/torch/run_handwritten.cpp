// Gives a hand-written or foreign kernel its tensors in the dtypes and layout that it is promised.
#include <ATen/MemoryOverlap.h>

#include <torch_ops/detail/aten_arguments.h>

#include "hosts/torch/compute.h"
#include "hosts/torch/embedder.h"
#include "hosts/torch/launch.h"
#include "runtime/handwritten_plan.h"
#include "runtime/kernel_table.h"

namespace torch_ops {
namespace {

class HandwrittenRun {
 public:
  HandwrittenRun(const Call& call, at::Device device)
      : call_(call),
        function_(*call.function),
        signature_(function_.signature()),
        description_(function_.definition()->description()),
        device_(device) {
    if (call.frame) batch_ = concrete(call.frame->batch);
  }

  TensorLists run() {
    for (size_t k = 0; k < call_.inputs.size(); ++k) {
      for (const at::Tensor& input : call_.inputs[k])
        tensors_.push_back(fit(signature_.inputs[k], input));
    }
    if (function_.mutates() && !device_.is_meta()) separate_read_from_written();
    TensorLists outputs = description_.aten ? run_aten() : run_on_views();
    for (size_t k = 0; function_.mutates() && !device_.is_meta() && k < call_.inputs.size(); ++k) {
      const at::Tensor* const original = call_.inputs[k].data();
      if (!signature_.inputs[k].mutated || !original->defined()) continue;
      const at::Tensor& written = tensors_[call_.inputs.start(k)];
      if (!written.is_same(*original)) original->copy_(written);
    }
    return outputs;
  }

 private:
  at::Tensor fit(const TensorSpec& spec, const at::Tensor& input) const {
    if (!input.defined()) return input;
    if (!call_.frame && description_.aten) {
      const bool is_strided = input.layout() == at::kStrided && !input.is_nested();
      if (!is_strided) return input;
      check_storage(function_, spec, input);
      return is_readable(input, input.device()) ? input : input.clone();
    }
    const DType dtype = call_.frame ? call_.frame->dtypes.of(spec) : checked_dtype(spec, input);
    if (device_.is_meta()) {
      return allocate(function_, view_of(concrete(shape_from(input.sym_sizes()))), dtype, device_);
    }
    check_storage(function_, spec, input);
    const InputPlan plan =
        plan_input(*function_.definition(), spec, info_of(input, device_), batch_, dtype);
    const c10::IntArrayRef sizes = view_of(plan.shape.sizes);
    if (plan.is_copied) return copy_into(allocate(function_, sizes, dtype, device_), input);
    return input.sizes() == sizes ? input : input.expand(sizes);
  }

  // torch.compile drops a clone that it takes for needless, and then passes one buffer twice.
  void separate_read_from_written() {
    for (size_t k = 0; k < call_.inputs.size(); ++k) {
      if (signature_.inputs[k].mutated) continue;
      for (size_t item = 0; item < call_.inputs.length(k); ++item) {
        at::Tensor& read = tensors_[call_.inputs.start(k) + item];
        if (is_overwritten(read)) read = read.clone(at::MemoryFormat::Contiguous);
      }
    }
  }

  bool is_overwritten(const at::Tensor& read) const {
    for (size_t k = 0; read.has_storage() && k < call_.inputs.size(); ++k) {
      if (!signature_.inputs[k].mutated) continue;
      const at::Tensor& written = tensors_[call_.inputs.start(k)];
      if (written.has_storage() && written.is_alias_of(read) &&
          at::get_overlap_status(written, read) != at::MemOverlapStatus::No) {
        return true;
      }
    }
    return false;
  }

  // Without shapes nothing has been checked yet.
  DType checked_dtype(const TensorSpec& spec, const at::Tensor& input) const {
    if (input.layout() == at::kStrided && !input.is_nested()) return to_dtype(input.scalar_type());
    throw CallError("'" + spec.name + "' is sparse or nested; convert it to an ordinary tensor");
  }

  // Meta tensors come only to a foreign function's InferShape, which is in the kernel for the one
  // device that the function serves.
  Device inferring_device() const {
    const auto any = [](const Function::Kernel& /*kernel*/) { return true; };
    if (const Function::Kernel* known = function_.kernels.find(any)) return known->device;
    const KernelSpec on_cuda{function_.definition(), nullptr, {}, Device::Cuda};
    const bool is_cuda =
        embedder().is_cuda_only(function_) || !prebuilt::find_handwritten(on_cuda).empty();
    return is_cuda ? Device::Cuda : Device::Cpu;
  }

  const torch_ops_entry& kernel() const {
    SmallVector<DType> dtypes;
    if (call_.frame && !description_.aten) {
      for (const TensorSpec* spec : function_.specs())
        dtypes.push_back(call_.frame->dtypes.of(*spec));
    }
    const Device device =
        device_.is_meta() ? inferring_device() : kernel_device(function_, device_);
    const auto matches = [&](const Function::Kernel& kernel) {
      const auto same = [](DType dtype, const TensorLayout& other) { return dtype == other.dtype; };
      return kernel.device == device &&
             std::equal(dtypes.begin(), dtypes.end(), kernel.variant.tensors.begin(), same);
    };
    const auto find = [&]() -> Function::Kernel {
      KernelSpec spec{function_.definition(), nullptr, {}, device};
      for (const DType dtype : dtypes) spec.variant.tensors.push_back({dtype});
      return {device, spec.variant, &find_kernel(spec)};
    };
    return *function_.kernels.find_or_add(matches, find).entry;
  }

  Shape<int64_t> kernel_sizes() const {
    Shape<int64_t> sizes = call_.frame ? concrete(call_.frame->sizes) : Shape<int64_t>();
    sizes.append(batch_.begin(), batch_.end());
    return sizes;
  }

  TensorLists run_on_views() {
    TensorLists outputs;
    for (size_t k = 0; call_.frame && k < signature_.outputs.size(); ++k) {
      tensors_.push_back(allocate(function_, view_of(concrete(call_.frame->outputs[k])),
                                  call_.frame->output_dtypes[k], device_));
      if (description_.zeroed) tensors_.back().zero_();
      outputs.append(tensors_.back());
    }
    c10::SmallVector<StridedShape, 4> layouts(tensors_.size());
    c10::SmallVector<detail::TorchTensor, 4> handles;
    for (size_t k = 0; k < tensors_.size(); ++k) {
      handles.push_back(handle_of(tensors_[k]));
      if (!tensors_[k].defined()) continue;
      layouts[k] = as_kernel_sees(*function_.definition(), *function_.specs()[k],
                                  info_of(tensors_[k], device_));
      handles[k].sizes = layouts[k].sizes.data();
      handles[k].strides = layouts[k].strides.data();
      handles[k].rank = static_cast<int32_t>(layouts[k].sizes.size());
    }
    Tensors allocated = launch(call_, kernel(), device_, kernel_sizes(), handles);
    if (call_.frame) return outputs;
    allocated.resize(signature_.outputs.size());
    for (const at::Tensor& output : allocated) {
      if (!output.defined()) throw CallError("the kernel did not make all its outputs");
    }
    return {std::move(allocated), {}};
  }

  TensorLists run_aten() {
    detail::AtenArguments arguments;
    const TensorLists inputs{tensors_, call_.inputs.lengths};
    for (size_t k = 0; k < inputs.size(); ++k) {
      const bool is_absent = !signature_.inputs[k].list && !inputs[k][0].defined();
      arguments.inputs.push_back(is_absent ? std::vector<at::Tensor>() : inputs[k].vec());
    }
    arguments.outputs.resize(signature_.outputs.size());
    {
      const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
      launch(call_, kernel(), device_, kernel_sizes(), &arguments);
    }
    TensorLists outputs;
    for (size_t k = 0; k < arguments.outputs.size(); ++k) {
      for (at::Tensor& output : arguments.outputs[k]) {
        if (call_.frame) output = as_declared(k, output);
        if (is_shared(output)) output = output.clone();
        tensors_.push_back(output);
      }
      signature_.outputs[k].list ? outputs.append(arguments.outputs[k])
                                 : outputs.append(arguments.outputs[k].at(0));
    }
    return outputs;
  }

  at::Tensor as_declared(size_t index, const at::Tensor& output) const {
    const Shape<int64_t> sizes = concrete(call_.frame->outputs[index]);
    const DType dtype = call_.frame->output_dtypes[index];
    if (output.sizes() == view_of(sizes) && output.scalar_type() == to_scalar_type(dtype) &&
        output.device() == device_) {
      const bool is_plain = output.is_contiguous() && output.storage_offset() == 0 &&
                            !output.is_conj() && !output.is_neg();
      if (is_plain) return output;
      return copy_into(allocate(function_, view_of(sizes), dtype, device_), output);
    }
    throw CallError(c10::str("expected '", signature_.outputs[index].name, "' to be ",
                             to_scalar_type(dtype), " of shape ", view_of(sizes), " on ", device_,
                             ", but the C++ function returned ", output.scalar_type(), " of shape ",
                             output.sizes(), " on ", output.device()));
  }

  // With an argument, an earlier output, or something that the C++ code keeps.
  bool is_shared(const at::Tensor& output) const {
    const auto aliases = [&](const at::Tensor& other) {
      return other.defined() && other.has_storage() && output.is_alias_of(other);
    };
    return output.use_count() > 1 ||
           (output.has_storage() && std::any_of(tensors_.begin(), tensors_.end(), aliases));
  }

  const Call& call_;
  const Function& function_;
  const Signature& signature_;
  const KernelDescription& description_;
  const at::Device device_;
  Shape<int64_t> batch_;
  Tensors tensors_;  // the inputs as the kernel gets them, then the outputs
};

}  // namespace

TensorLists run_handwritten(const Call& call, at::Device device) {
  return HandwrittenRun(call, device).run();
}

}  // namespace torch_ops
