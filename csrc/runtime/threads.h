// PyTorch's intra-op threads, lent to kernels.
#pragma once

#include <torch_ops/abi.h>

namespace torch_ops {

// As set now. It is 1 inside a parallel region, and in a forked child.
int thread_count();

// As torch_ops_call::parallel_for.
void parallel_for(const torch_ops_call* call, int64_t begin, int64_t end, int64_t grain,
                  torch_ops_task task, void* context);

// In a forked child, keeps the copies and fills around a kernel off the parent's threads too.
class SerialIfForked {
 public:
  SerialIfForked();
  SerialIfForked(const SerialIfForked&) = delete;
  SerialIfForked& operator=(const SerialIfForked&) = delete;
  ~SerialIfForked();

 private:
  int threads_ = 0;
};

}  // namespace torch_ops
