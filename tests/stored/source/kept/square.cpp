#include <torch_ops/kernel.h>

template <class T>
void square(torch_ops::View<const T, 1> x, torch_ops::View<T, 1> y) {
  for (int64_t i = 0; i < x.size(0); ++i) y(i) = x(i) * x(i);
}
