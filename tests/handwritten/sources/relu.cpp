#include <torch_ops/kernel.h>

using torch_ops::View;

template <class T>
void relu(View<const T, 1> x, View<T, 1> y) {
  torch_ops::parallel_for(0, x.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y(i) = x(i) > 0 ? x(i) : T(0);
  });
}

// `x` may be the forward's input or its output: they are positive in the same places.
template <class T>
void mask_gradient(View<const T, 1> x, View<const T, 1> grad_y, View<T, 1> grad_x) {
  for (int64_t i = 0; i < x.size(0); ++i) grad_x(i) = x(i) > 0 ? grad_y(i) : T(0);
}
