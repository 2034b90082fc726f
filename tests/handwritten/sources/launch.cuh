// Runs body(i) on the GPU for each i below `count`. Its callers need --extended-lambda.
#pragma once

#include <torch_ops/kernel.h>

using torch_ops::View;

template <class Body>
__global__ void for_each_kernel(int64_t count, Body body) {
  const int64_t step = int64_t{blockDim.x} * gridDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) body(i);
}

template <class Body>
void for_each(cudaStream_t stream, int64_t count, Body body) {
  for_each_kernel<<<64, 256, 0, stream>>>(count, body);
}
