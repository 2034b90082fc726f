// Gives a hand-written or foreign kernel its tensors in the dtypes and layout that it is promised.
#include <deque>

#include <torch_ops/detail/aten_arguments.h>

#include "hosts/torch/compute.h"
#include "hosts/torch/embedder.h"
#include "hosts/torch/launch.h"
#include "hosts/torch/overlaps.h"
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
        device_(device) {}

  TensorLists run() {
    if (signature_.has_shaped_lists) positions_ = bind_positions(call_);
    if (signature_.has_shaped_lists && positions_.empty()) return allocate_outputs();
    inputs_.lengths = call_.inputs.lengths;
    for (size_t k = 0; k < call_.inputs.size(); ++k) {
      const at::TensorList items = call_.inputs[k];
      for (size_t item = 0; item < items.size(); ++item) {
        inputs_.flat.push_back(fit(signature_.inputs[k], items[item], frame_at(item)));
      }
    }
    const bool writes = function_.mutates() && !device_.is_meta();
    if (writes) separate_read_from_written(function_, inputs_);
    TensorLists outputs = description_.aten             ? run_aten()
                          : signature_.has_shaped_lists ? run_on_lists()
                                                        : run_on_views();
    if (writes) copy_back();
    return outputs;
  }

 private:
  // Null without shapes.
  const Frame* frame_at(size_t position) const {
    const std::optional<Frame>& frame =
        positions_.empty() ? call_.frame : positions_[position].frame;
    return frame ? &*frame : nullptr;
  }

  void copy_back() const {
    for (size_t k = 0; k < inputs_.size(); ++k) {
      for (size_t item = 0; signature_.inputs[k].mutated && item < inputs_.length(k); ++item) {
        const at::Tensor &original = call_.inputs[k][item], &written = inputs_[k][item];
        if (!written.is_same(original)) original.copy_(written);
      }
    }
  }

  at::Tensor fit(const TensorSpec& spec, const at::Tensor& input, const Frame* frame) const {
    if (!input.defined()) return input;
    if (frame == nullptr && description_.aten) {
      const bool is_strided = input.layout() == at::kStrided && !input.is_nested();
      if (!is_strided) return input;
      check_storage(function_, spec, input);
      return is_readable(input, input.device()) ? input : input.clone();
    }
    const DType dtype = frame ? frame->dtypes.of(spec) : checked_dtype(spec, input);
    if (device_.is_meta()) {
      return allocate(function_, view_of(concrete(shape_from(input.sym_sizes()))), dtype, device_);
    }
    check_storage(function_, spec, input);
    const Shape<int64_t> batch = frame ? concrete(frame->batch) : Shape<int64_t>();
    const InputPlan plan =
        plan_input(*function_.definition(), spec, info_of(input, device_), batch, dtype);
    const c10::IntArrayRef sizes = view_of(plan.shape.sizes);
    if (plan.is_copied) return copy_into(allocate(function_, sizes, dtype, device_), input);
    return input.sizes() == sizes ? input : input.expand(sizes);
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
    if (const Frame* frame = frame_at(0); frame && !description_.aten) {
      for (const TensorSpec* spec : function_.specs()) dtypes.push_back(frame->dtypes.of(*spec));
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
    if (!call_.frame) return {};
    Shape<int64_t> sizes = concrete(call_.frame->sizes);
    for (const int64_t extent : concrete(call_.frame->batch)) sizes.push_back(extent);
    return sizes;
  }

  TensorLists allocate_outputs() const {
    const auto allocate_output = [&](size_t k, const Frame& frame) {
      at::Tensor output =
          allocate(function_, view_of(concrete(frame.outputs[k])), frame.output_dtypes[k], device_);
      if (description_.zeroed) output.zero_();
      return output;
    };
    TensorLists outputs;
    for (size_t k = 0; signature_.has_shapes() && k < signature_.outputs.size(); ++k) {
      if (call_.frame) {
        outputs.append(allocate_output(k, *call_.frame));
        continue;
      }
      Tensors items;
      for (const Call& position : positions_) items.push_back(allocate_output(k, *position.frame));
      outputs.append(items);
    }
    return outputs;
  }

  StridedShape layout_of(const TensorSpec& spec, const at::Tensor& tensor) const {
    return as_kernel_sees(*function_.definition(), spec, info_of(tensor, device_));
  }

  TensorLists run_on_lists() const {
    TensorLists outputs = allocate_outputs();
    const auto length = static_cast<int64_t>(positions_.size());
    std::deque<StridedShape> layouts;
    std::vector<std::vector<torch_ops_tensor>> items(function_.specs().size());
    std::vector<torch_ops_tensor> arguments;
    for (size_t k = 0; k < items.size(); ++k) {
      const TensorSpec& spec = *function_.specs()[k];
      const bool is_output = k >= inputs_.size();
      for (const at::Tensor& tensor : is_output ? outputs[k - inputs_.size()] : inputs_[k]) {
        if (!tensor.defined()) {
          items[k].push_back({nullptr, nullptr, nullptr, -1, {}});
          continue;
        }
        const auto& [sizes, strides] = layouts.emplace_back(layout_of(spec, tensor));
        void* data = is_output || spec.mutated ? tensor.mutable_data_ptr()
                                               : const_cast<void*>(tensor.const_data_ptr());
        items[k].push_back({data, sizes.data(), strides.data(), static_cast<int32_t>(sizes.size()),
                            to_dtype(tensor.scalar_type())});
      }
      arguments.push_back(spec.list ? torch_ops_tensor{items[k].data(), &length, nullptr, 1, {}}
                                    : items[k][0]);
    }
    launch(call_, kernel(), device_, {}, static_cast<void*>(arguments.data()));
    return outputs;
  }

  TensorLists run_on_views() const {
    TensorLists outputs = allocate_outputs();
    const size_t count = inputs_.flat.size() + outputs.flat.size();
    c10::SmallVector<StridedShape, 4> layouts(count);
    c10::SmallVector<detail::TorchTensor, 4> handles;
    for (size_t k = 0; k < count; ++k) {
      const at::Tensor& tensor =
          k < inputs_.flat.size() ? inputs_.flat[k] : outputs.flat[k - inputs_.flat.size()];
      handles.push_back(handle_of(tensor));
      if (!tensor.defined()) continue;
      layouts[k] = layout_of(*function_.specs()[k], tensor);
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

  TensorLists run_aten() const {
    detail::AtenArguments arguments;
    for (size_t k = 0; k < inputs_.size(); ++k) {
      const bool is_absent = !signature_.inputs[k].list && !inputs_[k][0].defined();
      arguments.inputs.push_back(is_absent ? std::vector<at::Tensor>() : inputs_[k].vec());
    }
    arguments.outputs.resize(signature_.outputs.size());
    {
      const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
      launch(call_, kernel(), device_, kernel_sizes(), &arguments);
    }
    TensorLists outputs;
    Tensors seen = inputs_.flat;
    for (size_t k = 0; k < arguments.outputs.size(); ++k) {
      for (at::Tensor& output : arguments.outputs[k]) {
        if (call_.frame) output = as_declared(k, output);
        if (is_shared(output, seen)) output = output.clone();
        seen.push_back(output);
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
  static bool is_shared(const at::Tensor& output, const Tensors& seen) {
    const auto aliases = [&](const at::Tensor& other) {
      return other.defined() && other.has_storage() && output.is_alias_of(other);
    };
    return output.use_count() > 1 ||
           (output.has_storage() && std::any_of(seen.begin(), seen.end(), aliases));
  }

  const Call& call_;
  const Function& function_;
  const Signature& signature_;
  const KernelDescription& description_;
  const at::Device device_;
  std::vector<Call> positions_;  // if the signature has_shaped_lists
  TensorLists inputs_;           // as the kernel gets them
};

}  // namespace

TensorLists run_handwritten(const Call& call, at::Device device) {
  return HandwrittenRun(call, device).run();
}

}  // namespace torch_ops
