#include "launch.cuh"

template <class T>
void square(cudaStream_t stream, View<const T, 1> x, View<T, 1> y) {
  for_each(stream, x.size(0), [=] __device__(int64_t i) { y(i) = x(i) * x(i); });
}

template <class T>
void square_backward(cudaStream_t stream, View<const T, 1> x, View<const T, 1> grad_y,
                     View<T, 1> grad_x) {
  for_each(stream, x.size(0), [=] __device__(int64_t i) { grad_x(i) = 2 * x(i) * grad_y(i); });
}

template <class T>
void add_mul_div(cudaStream_t stream, View<const T, 1> x, View<const T, 1> y, View<T, 1> sum,
                 View<T, 1> product, View<T, 1> quotient) {
  for_each(stream, x.size(0), [=] __device__(int64_t i) {
    sum(i) = x(i) + y(i);
    product(i) = x(i) * y(i);
    quotient(i) = x(i) / y(i);
  });
}

template <class T>
void add_mul_div_backward(cudaStream_t stream, View<const T, 1> x, View<const T, 1> y,
                          View<const T, 1> grad_sum, View<const T, 1> grad_product,
                          View<const T, 1> grad_quotient, View<T, 1> grad_x, View<T, 1> grad_y) {
  for_each(stream, x.size(0), [=] __device__(int64_t i) {
    grad_x(i) = grad_sum(i) + grad_product(i) * y(i) + grad_quotient(i) / y(i);
    grad_y(i) = grad_sum(i) + grad_product(i) * x(i) - grad_quotient(i) * x(i) / (y(i) * y(i));
  });
}

template <class T>
void reorder(cudaStream_t stream, View<const T, 1> x, View<const int64_t, 1> order, View<T, 1> y) {
  for_each(stream, order.size(0), [=] __device__(int64_t i) {
    TORCH_OPS_CHECK(0 <= order(i) && order(i) < x.size(0), "no element ", order(i));
    y(i) = x(order(i));
  });
}

template <class T, class U>
void square_times(cudaStream_t stream, View<const T, 1> x, View<const U, 1> y, View<U, 1> z) {
  for_each(stream, x.size(0), [=] __device__(int64_t i) { z(i) = x(i) * x(i) * y(i); });
}

template <class T>
void scaled_add(cudaStream_t stream, View<const T, 1> x, View<const T, 1> y, double scale,
                torch_ops::Span<const double> factors, int64_t offset, bool shifted, View<T, 1> z) {
  for (const double factor : factors) scale *= factor;
  for_each(stream, x.size(0),
           [=] __device__(int64_t i) { z(i) = x(i) + y(i) * scale + (shifted ? offset : 0); });
}
