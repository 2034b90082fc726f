// The host's side of torch_ops_call. A subclass supplies memory and errors, and may throw. No
// exception reaches the kernel: the first is kept until the kernel has returned.
#pragma once

#include <atomic>
#include <exception>
#include <forward_list>
#include <functional>
#include <stdexcept>

#include <torch_ops/abi.h>

#include "signature/sizes.h"

namespace torch_ops {

// Throws if the user has asked to stop. Any thread may call it, a few times a second.
using InterruptCheck = void (*)();
void set_interrupt_check(InterruptCheck check);

class KernelHost {
 public:
  KernelHost() = default;
  KernelHost(const KernelHost&) = delete;
  KernelHost& operator=(const KernelHost&) = delete;

  // Records what `body` throws as the call's failure, and then returns null.
  static const void* guarded(const torch_ops_call* call, const std::function<const void*()>& body);

 protected:
  ~KernelHost() = default;

  // A call on PyTorch's threads and with its matrix product, with no tensors and no stream yet.
  torch_ops_call make_call(const torch_ops_entry& entry, const torch_ops_attribute* attributes,
                           const int64_t* sizes);
  void rethrow_failure() const {
    if (failed_) std::rethrow_exception(failure_);
  }
  static KernelHost& of(const torch_ops_call* call) {
    return *static_cast<KernelHost*>(call->host);
  }

  // As in abi.h.
  virtual void* workspace(int64_t bytes) = 0;
  virtual void* residual(int /*index*/, int64_t /*bytes*/) {
    throw std::logic_error("this host keeps no residuals");
  }
  virtual int gpu() const { return -1; }  // as in matrix_product.h
  virtual torch_ops_tensor allocate_output(int index, DType dtype, const Shape<int64_t>& sizes) = 0;
  virtual void throw_failure(torch_ops_status status, const char* message) = 0;
  virtual void throw_if_deterministic() = 0;

 private:
  template <class Body>
  auto or_zero(const Body& body) -> decltype(body());

  std::forward_list<torch_ops_tensor> outputs_;
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
};

}  // namespace torch_ops
