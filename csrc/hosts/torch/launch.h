// PyTorch's side of the kernel ABI, and the tensors that it is safe to hand to a kernel.
#pragma once

#include <torch_ops/detail/torch_arguments.h>

#include "hosts/torch/call.h"

namespace torch_ops {

Device kernel_device(const Function& function, at::Device device);

TensorInfo<int64_t> info_of(const at::Tensor& tensor);

// Uninitialised.
at::Tensor allocate_dense(const Function& function, c10::IntArrayRef sizes, DType dtype,
                          at::Device device, int named_rank = 0, const AxisOrder& order = {});

// Whether the tensor's memory is on `device`, aligned, and holds its values as they are. Raises if
// some of that memory is gone.
bool is_readable(const Function& function, const TensorSpec& spec, const at::Tensor& tensor,
                 at::Device device);

// A readable copy, cast and broadcast.
at::Tensor dense_copy(const Function& function, const at::Tensor& tensor, c10::IntArrayRef sizes,
                      DType dtype, at::Device device, int named_rank = 0,
                      const AxisOrder& order = {});

detail::TorchTensor handle_of(at::Tensor& tensor);

// Runs one kernel, and raises its failure. `sizes` are as in torch_ops_call. Returns the outputs
// that a kernel with no declared shapes allocated; on the meta device it does no more than that.
Tensors launch(const Call& call, const torch_ops_entry& entry, at::Device device,
               const Shape<int64_t>& sizes, void* wrapper_arguments);
Tensors launch(const Call& call, const torch_ops_entry& entry, at::Device device,
               const Shape<int64_t>& sizes, c10::ArrayRef<detail::TorchTensor> tensors);

}  // namespace torch_ops
