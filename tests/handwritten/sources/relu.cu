#include "launch.cuh"

template <class T>
void relu(cudaStream_t stream, View<const T, 1> x, View<T, 1> y) {
  for_each(stream, x.size(0), [=] __device__(int64_t i) { y(i) = x(i) > 0 ? x(i) : T(0); });
}

template <class T>
void relu_twin(cudaStream_t stream, View<const T, 1> x, View<T, 1> y) {
  relu(stream, x, y);
}

template <class T>
void mask_gradient(cudaStream_t stream, View<const T, 1> x, View<const T, 1> grad_y,
                   View<T, 1> grad_x) {
  for_each(stream, x.size(0),
           [=] __device__(int64_t i) { grad_x(i) = x(i) > 0 ? grad_y(i) : T(0); });
}
