#include "hosts/torch/launch.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>
#include <torch/csrc/stable/c/shim.h>

#include <forward_list>

#include "hosts/torch/embedder.h"
#include "runtime/kernel_host.h"
#include "runtime/pages.h"
#include "runtime/transposed_copy.h"

namespace torch_ops {
namespace {

constexpr detail::TorchShim kShim{aoti_torch_get_dim, aoti_torch_get_sizes, aoti_torch_get_strides,
                                  torch_get_const_data_ptr, torch_get_mutable_data_ptr};

// The runtime links to no CUDA library, so that one build serves with and without a GPU.
void* current_stream(at::Device device) {
  static const auto get_stream = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD);
    void* symbol = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    return reinterpret_cast<int32_t (*)(int32_t, void**)>(symbol);
  }();
  void* stream = nullptr;
  TORCH_CHECK(get_stream != nullptr && get_stream(device.index(), &stream) == 0,
              "torch-ops could not ask PyTorch for the current CUDA stream");
  return stream;
}

// Python refuses a message that is not UTF-8, and a kernel may throw any bytes.
std::string as_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const size_t length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    bool is_whole = length <= text.size() && (lead < 0x80 || (lead >= 0xc2 && lead <= 0xf4));
    for (size_t k = 1; is_whole && k < length; ++k) is_whole = (text[k] & 0xc0) == 0x80;
    valid += is_whole ? text.substr(0, length) : "\ufffd";
    text.remove_prefix(is_whole ? length : 1);
  }
  return valid;
}

torch_ops_tensor describe_memory(const at::Tensor& tensor, const void* data) {
  return {const_cast<void*>(data), tensor.sizes().data(), tensor.strides().data(),
          static_cast<int32_t>(tensor.dim()), to_dtype(tensor.scalar_type())};
}

class TorchHost final : public KernelHost {
 public:
  TorchHost(const Call& call, at::Device device)
      : function_(*call.function), device_(device), residuals_(call.residuals) {
    for (const Parameter& parameter : function_.signature().attributes) {
      const c10::IValue& value = call.attributes[parameter.index];
      attributes_.push_back(value.isNone() ? torch_ops_attribute{0, -1, ""}
                                           : describe(row_of(parameter.type).unless_none, value));
    }
  }

  Tensors run(const torch_ops_entry& entry, const int64_t* sizes, void* arguments) {
    torch_ops_call call = make_call(entry, attributes_.data(), sizes);
    call.shapes_only = device_.is_meta();
    c10::OptionalDeviceGuard guard;
    if (device_.is_cuda()) {
      guard.reset_device(device_);
      call.stream = current_stream(device_);
    }
    entry.wrapper(&call, arguments);
    rethrow_failure();
    return std::move(outputs_);
  }

 private:
  static constexpr int64_t kAlignment = 64;

  template <class T>
  static torch_ops_attribute describe_items(const T& items) {
    return {0, static_cast<int64_t>(items.size()), items.data()};
  }

  torch_ops_attribute describe(ParameterType type, const c10::IValue& value) {
    switch (type) {
      case ParameterType::Float:
        return {value.toDouble(), 0, nullptr};
      case ParameterType::Int:
      case ParameterType::DType:
        return {0, value.toSymInt().guard_int(__FILE__, __LINE__), nullptr};
      case ParameterType::Bool:
        return {0, value.toBool(), nullptr};
      case ParameterType::String:
        return describe_items(value.toStringRef());
      case ParameterType::IntList:
        return describe_items(
            integers_.emplace_front(concrete(shape_from<c10::SymInt>(value.toSymIntVector()))));
      case ParameterType::Device:
        return describe_items(texts_.emplace_front(value.toDevice().str()));
      case ParameterType::BoolList: {
        SmallVector<bool>& flags = flags_.emplace_front();
        for (const c10::IValue& item : value.toListRef()) flags.push_back(item.toBool());
        return describe_items(flags);
      }
      case ParameterType::StringList: {
        std::vector<torch_ops_attribute>& items = lists_.emplace_front();
        for (const c10::IValue& item : value.toListRef())
          items.push_back(describe_items(item.toStringRef()));
        return describe_items(items);
      }
      default:
        return describe_items(reals_.emplace_front(value.toDoubleVector()));
    }
  }

  void* workspace(int64_t bytes) override {
    if (device_.is_cpu() && bytes >= 0 && bytes <= arena_left_) {
      arena_left_ = (arena_left_ - bytes) / kAlignment * kAlignment;
      return arena_ + arena_left_;
    }
    const int64_t size = bytes == 0 ? 1 : bytes;
    workspaces_.push_back(
        allocate(function_, size, TORCH_OPS_UINT8, device_.is_meta() ? at::kCPU : device_));
    return workspaces_.back().mutable_data_ptr();
  }

  void* residual(int index, int64_t bytes) override {
    Tensors& tensors = residuals_->tensors;
    if (!function_.is_derivative()) {
      // A kernel that starts again in its own loops asks twice.
      tensors.resize(std::max<size_t>(tensors.size(), index + 1));
      tensors[index] = allocate(function_, bytes, TORCH_OPS_UINT8, device_);
      return tensors[index].mutable_data_ptr();
    }
    TORCH_CHECK(static_cast<size_t>(index) < tensors.size() && tensors[index].numel() == bytes,
                function_.located("what its forward saved does not fit"));
    return const_cast<void*>(tensors[index].const_data_ptr());
  }

  int gpu() const override { return device_.is_cuda() ? device_.index() : -1; }

  torch_ops_tensor allocate_output(int index, DType dtype, const Shape<int64_t>& sizes) override {
    outputs_.resize(function_.signature().outputs.size());
    at::Tensor& output = outputs_.at(index) = allocate(function_, view_of(sizes), dtype, device_);
    if (function_.definition()->description().zeroed) output.zero_();
    return describe_memory(output, output.is_meta() ? nullptr : output.mutable_data_ptr());
  }

  void throw_failure(torch_ops_status status, const char* message) override {
    const std::string text = as_utf8(function_.located(message));
    if (status == TORCH_OPS_INDEX_ERROR) C10_THROW_ERROR(IndexError, text);
    if (status == TORCH_OPS_NOT_IMPLEMENTED_ERROR) C10_THROW_ERROR(NotImplementedError, text);
    if (status == TORCH_OPS_VALUE_ERROR) embedder().throw_error("ValueError", text);
    if (status == TORCH_OPS_TYPE_ERROR) embedder().throw_error("TypeError", text);
    C10_THROW_ERROR(Error, text);
  }

  void throw_if_deterministic() override {
    at::globalContext().alertNotDeterministic(function_.name());
  }

  const Function& function_;
  const at::Device device_;
  Residuals* const residuals_;
  SmallVector<torch_ops_attribute> attributes_;
  std::forward_list<Shape<int64_t>> integers_;
  std::forward_list<std::vector<double>> reals_;
  std::forward_list<std::string> texts_;
  std::forward_list<SmallVector<bool>> flags_;
  std::forward_list<std::vector<torch_ops_attribute>> lists_;
  Tensors workspaces_, outputs_;
  alignas(kAlignment) char arena_[2048];  // spares small calls the allocator
  int64_t arena_left_ = sizeof arena_;
};

}  // namespace

Device kernel_device(const Function& function, at::Device device) {
  if (device.is_cuda()) return Device::Cuda;
  if (device.is_cpu()) return Device::Cpu;
  raise(function, c10::str("kernels run on the CPU and CUDA, but the tensors are on ", device));
}

TensorInfo<int64_t> info_of(const at::Tensor& tensor, at::Device device) {
  const c10::IntArrayRef sizes = tensor.sizes();
  return {sizes.data(), tensor.strides().data(), static_cast<int>(sizes.size()),
          to_dtype(tensor.scalar_type()), is_readable(tensor, device)};
}

bool is_readable(const at::Tensor& tensor, at::Device device) {
  if (tensor.device() != device || tensor.is_conj() || tensor.is_neg()) return false;
  if (tensor.numel() == 0 || device.is_meta()) return true;
  return (reinterpret_cast<uintptr_t>(tensor.storage().data()) & (tensor.itemsize() - 1)) == 0;
}

void check_storage(const Function& function, const TensorSpec& spec, const at::Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.is_meta()) return;
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  size_t reach = tensor.storage_offset() + 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) reach += (sizes[axis] - 1) * strides[axis];
  const size_t bytes = reach * tensor.itemsize();
  if (bytes <= tensor.storage().nbytes()) return;
  raise(function, c10::str("'", spec.name, "' needs ", bytes, " bytes, but its storage has ",
                           tensor.storage().nbytes(), "; it was resized or freed"));
}

at::Tensor allocate(const Function& function, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                    DType dtype, at::Device device) {
  const at::ScalarType type = to_scalar_type(dtype);
  try {
    if (device.is_cpu()) {
      at::Tensor tensor = at::detail::empty_strided_cpu(sizes, strides, type);
      prefer_huge_pages(tensor.storage().mutable_data(), tensor.storage().nbytes());
      return tensor;
    }
    return at::empty_strided(sizes, strides, at::TensorOptions(device).dtype(type));
  } catch (const c10::OutOfMemoryError&) {
    throw;  // callers catch it by type
  } catch (const c10::Error& error) {
    raise(function, c10::str("cannot allocate a tensor of shape ", sizes, ": ",
                             error.what_without_backtrace()));
  }
}

at::Tensor allocate(const Function& function, c10::IntArrayRef sizes, DType dtype,
                    at::Device device) {
  const Shape<int64_t> strides = dense_strides(sizes.data(), static_cast<int>(sizes.size()));
  return allocate(function, sizes, view_of(strides), dtype, device);
}

at::Tensor copy_into(const at::Tensor& target, const at::Tensor& source) {
  // Unlike a copy from the CPU, a fill can be captured in a CUDA graph.
  if (source.device() != target.device()) return target.fill_(source.item());
  const bool is_done = target.is_cpu() && !source.is_conj() && !source.is_neg() &&
                       !source._is_zerotensor() &&
                       try_transposed_copy(describe_memory(target, target.mutable_data_ptr()),
                                           describe_memory(source, source.const_data_ptr()));
  return is_done ? target : target.copy_(source);
}

detail::TorchTensor handle_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {reinterpret_cast<AtenTensorHandle>(const_cast<at::Tensor*>(&tensor)),
          to_dtype(tensor.scalar_type()), nullptr, nullptr, 0};
}

Tensors launch(const Call& call, const torch_ops_entry& entry, at::Device device,
               const Shape<int64_t>& sizes, void* wrapper_arguments) {
  return TorchHost(call, device).run(entry, sizes.data(), wrapper_arguments);
}

Tensors launch(const Call& call, const torch_ops_entry& entry, at::Device device,
               const Shape<int64_t>& sizes, c10::ArrayRef<detail::TorchTensor> tensors) {
  detail::TorchArguments arguments{&kShim, tensors.data()};
  return launch(call, entry, device, sizes, &arguments);
}

}  // namespace torch_ops
