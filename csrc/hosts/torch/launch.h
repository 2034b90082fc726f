// PyTorch's side of the kernel ABI, and the tensors that it is safe to hand to a kernel.
#pragma once

#include <torch_ops/detail/torch_arguments.h>

#include "hosts/torch/call.h"

namespace torch_ops {

Device kernel_device(const Function& function, at::Device device);

// It is readable if its memory is on `device`, aligned, and holds its values as they are.
TensorInfo<int64_t> info_of(const at::Tensor& tensor, at::Device device);
bool is_readable(const at::Tensor& tensor, at::Device device);

// Raises if some of the tensor's memory is gone.
void check_storage(const Function& function, const TensorSpec& spec, const at::Tensor& tensor);

// Uninitialised. The second is row-major.
at::Tensor allocate(const Function& function, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                    DType dtype, at::Device device);
at::Tensor allocate(const Function& function, c10::IntArrayRef sizes, DType dtype,
                    at::Device device);

// Casts and broadcasts `source`, and returns `target`.
at::Tensor copy_into(const at::Tensor& target, const at::Tensor& source);

detail::TorchTensor handle_of(const at::Tensor& tensor);

// Runs one kernel, and raises its failure. `sizes` are as in torch_ops_call. Returns the outputs
// that a kernel with no declared shapes allocated; on the meta device it does no more than that.
Tensors launch(const Call& call, const torch_ops_entry& entry, at::Device device,
               const Shape<int64_t>& sizes, void* wrapper_arguments);
Tensors launch(const Call& call, const torch_ops_entry& entry, at::Device device,
               const Shape<int64_t>& sizes, c10::ArrayRef<detail::TorchTensor> tensors);

}  // namespace torch_ops
