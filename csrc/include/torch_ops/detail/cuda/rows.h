// A block takes one row, and each of its threads keeps one pack of that in registers. The block has
// whole warps, and a thread past the row's end repeats the last pack and stores nothing.
#pragma once

#include <torch_ops/detail/cuda/points.h>

namespace torch_ops::detail::cuda {

template <class Combine, class T>
TORCH_OPS_DEVICE T reduce_warp(T value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = Combine::of(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

// Gives every thread the terms of all, combined. Each `Number` has shared memory of its own, which
// spares a second barrier.
template <int Number, class Combine, class T>
TORCH_OPS_DEVICE T reduce_row(bool is_in_row, T term, T identity) {
  __shared__ T of_warps[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  const T own = reduce_warp<Combine>(is_in_row ? term : identity);
  if (lane == 0) of_warps[threadIdx.x / kWarp] = own;
  __syncthreads();
  return reduce_warp<Combine>(lane * kWarp < blockDim.x ? of_warps[lane] : identity);
}

}  // namespace torch_ops::detail::cuda
