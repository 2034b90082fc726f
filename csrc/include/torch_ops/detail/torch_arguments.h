// What a generated wrapper uses to take ATen tensors apart, with no PyTorch header.
//
// It goes through PyTorch's stable C shim. The host passes the shim's functions, so a kernel
// library links to nothing and also loads where there is no PyTorch. This is part of the ABI.
#pragma once

#include <torch_ops/abi.h>

struct AtenTensorOpaque;

namespace torch_ops::detail {

// Each returns 0 on success.
struct TorchShim {
  int32_t (*get_dim)(AtenTensorOpaque*, int64_t*);
  int32_t (*get_sizes)(AtenTensorOpaque*, int64_t**);
  int32_t (*get_strides)(AtenTensorOpaque*, int64_t**);
  int32_t (*get_const_data)(AtenTensorOpaque*, const void**);
  int32_t (*get_mutable_data)(AtenTensorOpaque*, void**);  // copies a copy-on-write tensor
};

struct TorchTensor {
  AtenTensorOpaque* handle;  // null if absent
  torch_ops_dtype dtype;
  // If not null, the kernel sees `rank` of these in place of the tensor's own.
  const int64_t* sizes;
  const int64_t* strides;
  int32_t rank;
};

struct TorchArguments {
  const TorchShim* shim;
  const TorchTensor* tensors;  // the inputs, then the outputs
};

enum class Access : uint8_t { Read, Write };

// False if a failure has been recorded.
__attribute__((noinline)) inline bool destructure(const torch_ops_call* call, void* arguments,
                                                  int index, Access access,
                                                  torch_ops_tensor* tensors) {
  const TorchShim& shim = *static_cast<TorchArguments*>(arguments)->shim;
  const TorchTensor& from = static_cast<TorchArguments*>(arguments)->tensors[index];
  torch_ops_tensor& to = tensors[index];
  to = {nullptr, from.sizes, from.strides, from.handle != nullptr ? from.rank : -1, from.dtype};
  if (from.handle == nullptr) return true;

  int32_t error = 0;
  if (from.sizes == nullptr) {
    int64_t rank = 0;
    error |= shim.get_dim(from.handle, &rank);
    error |= shim.get_sizes(from.handle, const_cast<int64_t**>(&to.sizes));
    error |= shim.get_strides(from.handle, const_cast<int64_t**>(&to.strides));
    to.rank = static_cast<int32_t>(rank);
  }
  if (call->shapes_only == 0) {
    error |= access == Access::Write
                 ? shim.get_mutable_data(from.handle, &to.data)
                 : shim.get_const_data(from.handle, const_cast<const void**>(&to.data));
  }
  if (error != 0) call->fail(call, TORCH_OPS_RUNTIME_ERROR, "a tensor's memory cannot be reached");
  return error == 0;
}

}  // namespace torch_ops::detail
