#include <torch_ops/kernel.h>

using torch_ops::Span;
using torch_ops::View;

template <class T>
void square(View<const T, 1> x, View<T, 1> y) {
  for (int64_t i = 0; i < x.size(0); ++i) y(i) = x(i) * x(i);
}

template <class T>
void square_backward(View<const T, 1> x, View<const T, 1> grad_y, View<T, 1> grad_x) {
  for (int64_t i = 0; i < x.size(0); ++i) grad_x(i) = 2 * x(i) * grad_y(i);
}

template <class T>
void add_mul_div(View<const T, 1> x, View<const T, 1> y, View<T, 1> sum, View<T, 1> product,
                 View<T, 1> quotient) {
  for (int64_t i = 0; i < x.size(0); ++i) {
    sum(i) = x(i) + y(i);
    product(i) = x(i) * y(i);
    quotient(i) = x(i) / y(i);
  }
}

template <class T>
void add_mul_div_backward(View<const T, 1> x, View<const T, 1> y, View<const T, 1> grad_sum,
                          View<const T, 1> grad_product, View<const T, 1> grad_quotient,
                          View<T, 1> grad_x, View<T, 1> grad_y) {
  for (int64_t i = 0; i < x.size(0); ++i) {
    grad_x(i) = grad_sum(i) + grad_product(i) * y(i) + grad_quotient(i) / y(i);
    grad_y(i) = grad_sum(i) + grad_product(i) * x(i) - grad_quotient(i) * x(i) / (y(i) * y(i));
  }
}

template <class T>
void reorder(View<const T, 1> x, View<const int64_t, 1> order, View<T, 1> y) {
  for (int64_t i = 0; i < order.size(0); ++i) {
    TORCH_OPS_CHECK(0 <= order(i) && order(i) < x.size(0), "no element ", order(i));
    y(i) = x(order(i));
  }
}

template <class T, class U>
void square_times(View<const T, 1> x, View<const U, 1> y, View<U, 1> z) {
  for (int64_t i = 0; i < x.size(0); ++i) z(i) = x(i) * x(i) * y(i);
}

template <class T>
void scaled_add(View<const T, 1> x, View<const T, 1> y, double scale, Span<const double> factors,
                int64_t offset, bool shifted, View<T, 1> z) {
  for (int64_t i = 0; i < x.size(0); ++i) {
    double term = y(i) * scale;
    for (const double factor : factors) term *= factor;
    z(i) = x(i) + term + (shifted ? offset : 0);
  }
}

// The weight is shared by the batch, but its gradient is returned for each batch element.
template <class T>
void weigh(View<const T, 2> x, View<const T, 1> weight, std::optional<View<const T, 1>> bias,
           View<T, 2> y) {
  torch_ops::parallel_for(0, x.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      for (int64_t i = 0; i < x.size(1); ++i)
        y(b, i) = x(b, i) * weight(i) + (bias ? (*bias)(i) : 0);
    }
  });
}

template <class T>
void weigh_backward(View<const T, 2> x, View<const T, 1> weight, View<const T, 2> grad_y,
                    View<T, 2> grad_x, View<T, 2> grad_weight, View<T, 1> grad_bias) {
  for (int64_t b = 0; b < x.size(0); ++b) {
    for (int64_t i = 0; i < x.size(1); ++i) {
      grad_x(b, i) = grad_y(b, i) * weight(i);
      grad_weight(b, i) = grad_y(b, i) * x(b, i);
      grad_bias(i) += grad_y(b, i);
    }
  }
}
