#include <torch_ops/kernel.h>

// Plain functions, one for each dtype.
void relu_twin(torch_ops::View<const float, 1> x, torch_ops::View<float, 1> y) {
  for (int64_t i = 0; i < x.size(0); ++i) y(i) = x(i) > 0 ? x(i) : 0;
}

void relu_twin(torch_ops::View<const double, 1> x, torch_ops::View<double, 1> y) {
  for (int64_t i = 0; i < x.size(0); ++i) y(i) = x(i) > 0 ? x(i) : 0;
}
