#include <ATen/core/Tensor.h>

at::Tensor weigh_aten(const at::Tensor& x, const at::Tensor& w) {
  return x.mul(x).mul(w).contiguous();
}
