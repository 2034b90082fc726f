// Gives each point of a box to a thread.
#pragma once

#include <torch_ops/detail/cuda/indices.h>
#include <torch_ops/detail/cuda/parameters.h>
#include <torch_ops/detail/cuda/values.h>

namespace torch_ops::detail::cuda {

// Divides `n`, which is not negative, and returns the remainder. The divisor must fit an Index.
template <class Index>
TORCH_OPS_DEVICE Index take_remainder(Index& n, const Divisor& by) {
  using Unsigned = std::make_unsigned_t<Index>;
  const auto whole = static_cast<Unsigned>(n);
  const auto high = static_cast<Unsigned>(sizeof(Index) == 4 ? __umulhi(whole, by.narrow_magic)
                                                             : __umul64hi(whole, by.magic));
  n = static_cast<Index>((high + whole) >> by.shift);
  return static_cast<Index>(whole) - n * static_cast<Index>(by.divisor);
}

template <class Index, int Axes>
struct Point {
  Index along[Axes];
};

template <int Rank, class Index>
TORCH_OPS_DEVICE Point<Index, Box<Rank>::kAxes> point_of(const Box<Rank>& box, Index number) {
  Point<Index, Box<Rank>::kAxes> point;
  for (int axis = Rank - 1; axis > 0; --axis) {
    point.along[axis] = take_remainder(number, box.extents[axis]);
  }
  point.along[0] = number;
  return point;
}

// Neighbouring threads take neighbouring points. Only with 64-bit indices can there be more points
// than a grid has threads.
template <class Index, class Body>
TORCH_OPS_DEVICE void for_each_point(Index count, Body body) {
  auto n = static_cast<Index>(blockIdx.x) * kBlock + static_cast<Index>(threadIdx.x);
  if constexpr (sizeof(Index) == 4) {
    if (n < count) body(n);
  } else {
#pragma unroll 1
    for (; n < count; n += static_cast<Index>(gridDim.x) * kBlock) body(n);
  }
}

}  // namespace torch_ops::detail::cuda
