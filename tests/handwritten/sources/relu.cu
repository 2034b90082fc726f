#include <torch_ops/kernel.h>

using torch_ops::View;

template <class T>
__global__ void relu_kernel(View<const T, 1> x, View<T, 1> y) {
  const int64_t step = int64_t{blockDim.x} * gridDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < x.size(0); i += step) {
    if (x(i) > 0) torch_ops::atomic_add(&y(i), x(i));
  }
}

template <class T>
void relu(cudaStream_t stream, View<const T, 1> x, View<T, 1> y) {
  TORCH_OPS_CHECK(x.size(0) == y.size(0), "sizes differ");
  relu_kernel<<<64, 256, 0, stream>>>(x, y);
}
