// The LLTM's gates on a GPU: one launch forward and one backward.
#include "lltm.h"

constexpr int kThreads = 256;

template <class Body>
__global__ void unit_kernel(int64_t samples, int64_t units, Body body) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < samples * units) body(index / units, index % units);
}

// At least one block, since CUDA refuses an empty grid.
template <class Body>
void launch(cudaStream_t stream, int64_t samples, int64_t units, Body body) {
  unit_kernel<<<samples * units / kThreads + 1, kThreads, 0, stream>>>(samples, units, body);
}

template <class T>
void lltm_gates(cudaStream_t stream, View<const T, 3> gates, View<const T, 2> cell,
                View<T, 2> new_hidden, View<T, 2> new_cell, View<T, 3> activations) {
  launch(stream, cell.size(0), cell.size(1),
         Forward<T>{gates, cell, new_hidden, new_cell, activations});
}

template <class T>
void lltm_gates_backward(cudaStream_t stream, View<const T, 2> new_cell,
                         View<const T, 3> activations, View<const T, 2> grad_new_hidden,
                         View<const T, 2> grad_new_cell, View<T, 3> grad_gates,
                         View<T, 2> grad_cell) {
  launch(stream, new_cell.size(0), new_cell.size(1),
         Backward<T>{new_cell, activations, grad_new_hidden, grad_new_cell, grad_gates, grad_cell});
}
