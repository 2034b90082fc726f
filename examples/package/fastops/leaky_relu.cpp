#include <torch_ops/kernel.h>

template <class T>
void leaky_relu(torch_ops::View<const T, 1> x, double slope, torch_ops::View<T, 1> y) {
  torch_ops::parallel_for(0, x.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y(i) = x(i) > 0 ? x(i) : T(slope) * x(i);
  });
}
