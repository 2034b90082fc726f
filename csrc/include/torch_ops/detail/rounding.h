// One number rounded to a narrower dtype, and still in its own type.
#pragma once

#include <torch_ops/detail/macros.h>
#include <torch_ops/half.h>

namespace torch_ops::detail::rounding {

template <class T>
TORCH_OPS_HOST_DEVICE inline T to_float32(T x) {
  return static_cast<float>(x);
}

// As in PyTorch, a double goes by way of float32.
template <class T>
TORCH_OPS_HOST_DEVICE inline T to_float16(T x) {
  return static_cast<float>(Half(static_cast<float>(x)));
}

template <class T>
TORCH_OPS_HOST_DEVICE inline T to_bfloat16(T x) {
  return static_cast<float>(BFloat16(static_cast<float>(x)));
}

}  // namespace torch_ops::detail::rounding
