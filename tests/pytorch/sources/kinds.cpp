#include <torch_ops/kernel.h>

using torch_ops::View;

template <class T>
void weigh(View<const T, 2> x, View<const T, 1> w, View<T, 2> y) {
  torch_ops::parallel_for(0, x.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      for (int64_t i = 0; i < x.size(1); ++i) y(b, i) = x(b, i) * x(b, i) * w(i);
    }
  });
}

// It sums the weight's gradient over the batch, which vmap must not mistake for its samples.
template <class T>
void weigh_backward(View<const T, 2> x, View<const T, 1> w, View<const T, 2> grad_y,
                    View<T, 2> grad_x, View<T, 1> grad_w) {
  for (int64_t b = 0; b < x.size(0); ++b) {
    for (int64_t i = 0; i < x.size(1); ++i) {
      grad_x(b, i) = 2 * x(b, i) * w(i) * grad_y(b, i);
      grad_w(i) += x(b, i) * x(b, i) * grad_y(b, i);
    }
  }
}

template <class T>
void weigh_keeping(View<const T, 2> x, View<const T, 1> w, View<T, 2> y, View<T, 2> slope) {
  weigh(x, w, y);
  for (int64_t b = 0; b < x.size(0); ++b) {
    for (int64_t i = 0; i < x.size(1); ++i) slope(b, i) = 2 * x(b, i) * w(i);
  }
}

template <class T>
void weigh_in_place(View<T, 2> x, View<const T, 1> w) {
  for (int64_t b = 0; b < x.size(0); ++b) {
    for (int64_t i = 0; i < x.size(1); ++i) x(b, i) *= x(b, i) * w(i);
  }
}
