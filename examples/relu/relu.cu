#include <torch_ops/kernel.h>

using torch_ops::View;

constexpr int kThreads = 256;

// At least one block, since CUDA refuses an empty grid.
inline unsigned blocks_for(int64_t count) { return count / kThreads + 1; }

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class T>
__global__ void relu_kernel(View<const T, 1> x, View<T, 1> y) {
  const int64_t i = thread_index();
  if (i < x.size(0)) y(i) = x(i) < 0 ? T(0) : x(i);
}

template <class T>
__global__ void relu_backward_kernel(View<const T, 1> y, View<const T, 1> grad_y,
                                     View<T, 1> grad_x) {
  const int64_t i = thread_index();
  if (i < y.size(0)) grad_x(i) = y(i) <= 0 ? T(0) : grad_y(i);
}

template <class T>
void relu(cudaStream_t stream, View<const T, 1> x, View<T, 1> y) {
  relu_kernel<<<blocks_for(x.size(0)), kThreads, 0, stream>>>(x, y);
}

template <class T>
void relu_backward(cudaStream_t stream, View<const T, 1> y, View<const T, 1> grad_y,
                   View<T, 1> grad_x) {
  relu_backward_kernel<<<blocks_for(y.size(0)), kThreads, 0, stream>>>(y, grad_y, grad_x);
}
