#include <torch_ops/kernel.h>

using torch_ops::View;

// Fewer elements than this are not worth a second thread.
constexpr int64_t kGrain = 32768;

template <class T>
void relu(View<const T, 1> x, View<T, 1> y) {
  torch_ops::parallel_for(0, x.size(0), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y(i) = x(i) < 0 ? T(0) : x(i);
  });
}

template <class T>
void relu_backward(View<const T, 1> y, View<const T, 1> grad_y, View<T, 1> grad_x) {
  torch_ops::parallel_for(0, y.size(0), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const T grad = grad_y(i);
      grad_x(i) = y(i) <= 0 ? T(0) : grad;
    }
  });
}
